# What a name says. Patterns are regular expressions, searched without regard to case; in each
# list the first entry that matches wins. The labels are model-labelled, from the names in `source`.

# A kernel is matched first by its function's name alone, then with its template arguments.
kernels:
  - family: communication
    source: NCCL, RCCL, MSCCL, NVSHMEM, DeepEP, vLLM and PyTorch's symmetric memory
    patterns: ['(^|::|^_Z\d+)([nr]ccl|msccl)', '(nv|roc)shmem', 'deep_ep::', 'dpsk::ep::', cross_device_reduce,
               multimem_all_, '(one|two)_shot_all_reduce']

  # Inductor names a kernel after every operator that it came from, even a product that runs
  # elsewhere, so the prefix decides: tem(plate), red(uction), per(sistent), poi(ntwise), for(each).
  - {family: attention, source: Inductor, patterns: ['^triton_tem_.*attention', '^triton_(flex|tem_flex)']}
  - {family: convolution, source: Inductor, patterns: ['^triton_(tem_.*)?convolution']}
  - {family: gemm, source: Inductor, patterns: ['^triton_tem', '^triton_b?mm']}
  - {family: normalisation, source: Inductor, patterns: ['^triton_(red|per)_.*(_norm|softmax|rsqrt)']}
  - {family: reduction, source: Inductor, patterns: ['^triton_(red|per|spl)_']}
  - {family: optimizer, source: Inductor, patterns: ['^triton_for_']}
  - {family: elementwise, source: Inductor, patterns: ['^triton_poi_']}

  - family: embedding
    source: ATen and FBGEMM
    patterns: [embedding_(backward|codegen|bag|nobag|forward), embeddingbag, pooled_embs, bounds_check_indices,
               linearize_index, compute_grad_weight, sum_and_scatter]
  - family: layout
    source: cuDNN, MIOpen, ATen, FBGEMM, vLLM and the kernels with which HIP copies
    patterns: [nchwToNhwc, nhwcToNchw, nhwcAddPadding, convertTensor, tensorTransform, '^(batched_)?transpose',
               'transpose_\w*kernel', CatArray, direct_copy, 'float16_copy', copy_device_to_device, 'permute_',
               recat_copy, reshape_and_cache, concat_and_cache, '(reflection|replication)_pad', roll_cuda,
               flip_kernel, 'SubTensorOpWithCast', 'chunk_cat', split_with_sizes_copy, '^__amd_rocclr_copy']
  - family: attention
    source: FlashAttention, xFormers, cuDNN, AOTriton, AITER, FlashInfer, TensorRT-LLM and vLLM
    patterns: ['flash_?(fwd|bwd|attn)', fmha, attention, '(^|_|::)attn_', _sdpa_, '^bwd_(kernel_(dk_dv|dq|fuse)|preprocess)',
               'Batch(Prefill|Decode)With']
  - family: normalisation
    source: cuDNN, MIOpen, ATen, Apex, Composable Kernel and vLLM
    patterns: ['(^|::|\d)bn_(fw|bw)', '(batch|layer|group|instance|rms|weight)_?norm', softmax, RowwiseMoments,
               GammaBeta, ComputeInternalGradients, 'Compute(Backward)?FusedParams', 'cuCompute(Part)?Grad', '(^|::)ln_(fwd|bwd)']
  - family: pooling
    source: ATen, cuDNN and MIOpen
    patterns: ['(max|avg|average)_?pool', 'pooling_?(fw|bw|g)', mloPooling, upsample_, grid_sampler]
  - family: convolution
    source: cuDNN, CUTLASS, MIOpen, Composable Kernel and ATen
    patterns: [fprop, '(?<![a-z])[dw]grad', '[shi]\d*cudnn', winograd, 'conv(?!e)', implicit_gemm, '^igemm_(fwd|bwd|wrw)',
               xdlops_bwd_weight, '^xmma(_cudnn|_new)?::', fft2d, 'DSE::', 'im2d?2?col', 'cudnn\w*::compute\w*Offsets', 'col2im', vol2col, flip_filter]
  - family: gemm
    source: cuBLAS, CUTLASS, Tensile (rocBLAS and hipBLASLt), TensorRT-LLM and Triton
    patterns: ['(?<!fb)gemm', gemv, nvjet, '^(Custom_)?Cijk_', '(?<!finalize_)matmul', '(^|_)b?mm(_|$)', splitKreduce, 'dot_kernel',
               fused_moe_kernel, marlin, wvSplitK]
  - family: optimizer
    source: ATen's foreach and fused optimizers, Apex and DeepSpeed
    patterns: [multi_tensor_apply, adam, adagrad, '(^|_)(sgd|lamb)(_|$)']
  - family: indexing
    source: ATen, CUB, rocPRIM, and the routing of experts in TensorRT-LLM and Triton
    patterns: [scatter, gather, 'index(_|ing|select|func)', sort, top_?k, routing, 'moe::', moe_align, 'DeviceSelect', nonzero,
               unique, histogram, bitmatrix, RunLength]
  - family: reduction
    source: ATen, CUB and rocPRIM
    patterns: [reduce, reduction, scan, cumsum, nll_loss, ClassNLL, cross_entropy, lpnorm]
  - family: elementwise
    source: ATen, cuDNN, MIOpen, FBGEMM and vLLM
    patterns: [elementwise, pointwise, dropout, rotary, '(^|_)rope', quant, FP8, '(ge|si|re)lu', swiglu, act_and_mul, 'OpTensor',
               op_generic_tensor, SubTensorOp, scalePackedTensor, setTensor, 'scal_kernel', '[sd]?axpy', triu_tril, 'fill', memset,
               'lstm_cell', 'gru_cell', 'elemWise']

# Without the namespace, leading and trailing underscores.
operators:
  - {family: communication, source: c10d, patterns: ['all_?(reduce|gather)', reduce_scatter, 'all_?to_?all', record_param_comms]}
  - {family: optimizer, source: ATen, patterns: ['^foreach_', '^fused_(adam|sgd|adagrad)', '^amp_']}
  - {family: attention, source: ATen and flash-attn, patterns: [attention, flash_attn]}
  - {family: convolution, source: ATen and oneDNN, patterns: ['conv(olution|[123]d|_)']}
  - family: gemm
    source: ATen and oneDNN
    patterns: ['^(add|badd|int_|scaled_|grouped_|scaled_grouped_)?b?mm(_|$)', 'matmul$', '(^|mkl_|mkldnn_|bi|tri)linear(_(back|point).*)?$',
               '^(add)?mv$', '^v?dot$', '^einsum$', '^tensordot$', '_rnn(_|$)', '^(lstm|gru)$']
  - {family: normalisation, source: ATen, patterns: ['(batch|layer|group|instance|rms|weight)_?norm', softmax]}
  - {family: pooling, source: ATen, patterns: [pool, '^upsample', '^grid_sampler']}
  - {family: embedding, source: ATen and FBGEMM, patterns: ['(?<!rotary_)embedding']}
  - family: layout
    source: ATen
    patterns: ['^(copy|to|to_copy|clone|contiguous|cat|concat|stack|repeat|roll|flip|pad|type_as|pin_memory)$', '_pad(_|\d)',
               '^(t|transpose|permute|view|view_as|unsafe_view|reshape|reshape_alias|as_strided|expand|expand_as|flatten|unflatten)$',
               '^(slice|select|narrow|squeeze|unsqueeze|split|split_with_sizes|chunk|unbind|alias|detach|resolve_(conj|neg))(_backward)?$',
               '^(new_)?empty', '^(resize|set|lift_fresh|unsafe_split|unsafe_chunk|numpy_T|mT|unfold|conj|pixel_(un)?shuffle)$']
  - family: indexing
    source: ATen
    patterns: ['^(index|gather|scatter|take|masked_(select|scatter)|nonzero|unique|bincount|one_hot)', sort, '^topk$']
  - family: reduction
    source: ATen
    patterns: ['^(sum|nansum|mean|prod|a?max|a?min|aminmax|argmax|argmin|all|any|norm|var|std|var_mean|std_mean|logsumexp)$',
               '^cum(sum|prod)$', 'vector_norm$', '_loss', 'cross_entropy']
  # Every operator with a formula in elementwise.py is of this family too.
  - family: elementwise
    source: ATen and vLLM
    patterns: [dropout, '^(new_)?(zeros|ones|full|arange|rand|randn|randint)(_like)?$', '^tri[ul]$', rotary, quant, _and_mul,
               '^(glu|prelu|log_sigmoid|relu6|selu|celu|square|logit|clip|outer|ger|linspace|eye|scalar_tensor)(_|$)']

libraries:
  - {library: Triton, patterns: ['^triton_', '^_matmul_ogs', '^attn_fwd', '^bwd_(kernel_(dk_dv|dq|fuse)|preprocess)']}
  - {library: HIP, patterns: ['^__amd_rocclr_']}
  - {library: NCCL, patterns: ['(^|::|^_Z\d+)[nr]ccl']}
  - {library: cuDNN, patterns: [cudnn, 'xmma_(fprop|dgrad|wgrad)', implicit_convolve, '^fft2d']}
  - {library: FlashAttention, patterns: ['flash_(fwd|bwd)', FlashAttn]}
  - {library: CUTLASS, patterns: [cutlass]}
  - {library: rocBLAS, patterns: ['^(Custom_)?Cijk_', rocblas]}
  - {library: MIOpen, patterns: [miopen, '^igemm_', '^naive_conv', '^batched_transpose', '^transpose_[NC]{2}HW', SubTensorOp]}
  - {library: Composable Kernel, patterns: ['^_ZN\d+ck', '^ck(_tile)?::']}
  - {library: cuBLAS, patterns: [cublas, nvjet, xmma_gemm, '^(maxwell|volta|turing|ampere)_\w*gemm', '^gem[mv]\w*_kernel', splitKreduce]}
  - {library: rocPRIM, patterns: ['^rocprim::']}
  - {library: ATen, patterns: ['^at::', '^_ZN2at', '^aten::']}

# The width of a kernel's inputs. Narrow kernels also name the FP32 in which they add up.
widths:
  - bits: 16
    source: >-
      The types in names from cuBLAS, cuDNN, CUTLASS, MIOpen and ATen. nvjet's first letter and Tensile's first type are
      those of the inputs. FlashAttention and cuDNN's attention have no wider path.
    patterns: ['f(p|loat)?16', half, '(?<![a-z])h(884|1688|gemm|cudnn)', s884, '[hs]16816', 'hmma_fp32_traits', 'e[2-5]m[1-3]',
               '(?<![a-z])(fp|int|i)8', '^nvjet_(sm\d+_)?[hqrt]', 'Cijk_\w{4}_\w{4}_([HB]|F8|I8)', 'flash_?(fwd|bwd|attn)', _sdpa_]
  - bits: 64
    patterns: ['(?<![a-z])g?[dz]gem[mv]', d884, f64, '<double', 'Cijk_\w{4}_\w{4}_[DZ]']
  - bits: 32
    patterns: [f32, fp32, float, _ffma, '(?<![a-z])g?[sc]gemm', scudnn, s1688, '^nvjet_(sm\d+_)?s', 'Cijk_\w{4}_\w{4}_[SC]']

# For matrix products, convolutions and attention. AMD's matrix cores count as Tensor Cores.
tensor_cores:
  - uses: false
    source: >-
      ffma and simt name the ordinary cores in cuDNN, cuBLAS and CUTLASS, and so do sgemm and scudnn without the
      shape of a matrix instruction. MIOpen's Winograd and naive kernels use vector instructions.
    patterns: ['_[fd]fma', simt, '(?<![a-z])g?[sdcz]gemm', '(volta|turing|maxwell|pascal)_hgemm', scudnn, gemv, gemmSN, gemmk1, splitKreduce, dot_kernel,
               '(dgrad|wgrad)\w*_engine', winograd_nonfused, fft2d, 'im2d?2?col', col2im, reduce_wgrad, conv_depthwise, OffsetsKernel, generateWinogradTiles,
               miopenSp3AsmConv, '^naive_conv', 'fmha_cutlass\w*_sm50']
  - uses: true
    source: >-
      Shapes of matrix instructions (884, 1688, 16816), as in the list of Kineto's TensorBoard plug-in (tensor_core.py);
      CUTLASS's tensorop; Tensile's MI; Composable Kernel's xdl; MIOpen's gtcx. FlashAttention has no other path.
    patterns: ['[hsidc](884|1688|16816|8816|16832|161616)', '[hiwg]mma', xmma, mfma, tensor_?op, tf32, nvjet, 'cutlass3x',
               '_MI\d+x\d+', xdl, '^igemm_\w+_gtcx', 'flash_(fwd|bwd)_(splitkv_|dq_dk_dv\w*_)?kernel', FlashAttn, fmha, _sdpa_,
               '^bmm_\w+_m\d+x\d+x\d+']
