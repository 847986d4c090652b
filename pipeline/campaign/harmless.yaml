# The words of which a value may consist and still be shown in a report. See harmless.py.
# Each is a term of the trade or a common word for a setting. None may be a likely password.
choices: >-
  true false yes no on off none null auto default value all any both never always enable enabled
  disable disabled with without old new before after base baseline first second last next best min
  max mean sum avg median low high mid lower higher top bottom left right inner outer in out up down
  one two three four eight zero single double triple multi half quarter full whole part partial
  tiny nano micro mini small medium large huge big giant xs xl xxl xxs lite light heavy wide narrow
  deep shallow short long fast slow faster slower quick plain simple basic standard normal naive
  dense sparse static dynamic fixed adaptive random uniform constant exact approx strict weak strong
  local global remote shared private native custom legacy latest stable nightly release debug info
  warn warning error detail verbose quiet silent online offline sync async serial parallel
  sequential lazy eager good bad broken real synthetic cold warm and or per by of to
numbers: >-
  fp bf tf int uint float bfloat nf mxfp mixed amp precision highest bit bits quantized awq gptq
  kb mb gb tb kib mib gib ms us ns sec inf nan
models: >-
  model net resnet resnext resnest wrn vgg alexnet lenet googlenet inception xception densenet
  mobilenet shufflenet squeezenet efficientnet regnet convnext unet vnet yolo yolov ssd rcnn
  maskrcnn fasterrcnn retinanet detr deeplab fcn vit deit beit swin cait dino dinov mae clip siglip
  sam bert roberta albert deberta distilbert electra xlm xlnet bart mt gpt nanogpt neo neox opt bloom
  llama codellama tinyllama mistral mixtral falcon gemma phi qwen deepseek olmo pythia mpt mamba rwkv
  megatron whisper wav vec conformer transformer encoder decoder mlp cnn rnn lstm gru gnn gcn gat
  sage moe dlrm ncf gan dcgan stylegan vae diffusion ddpm dit sd sdxl flux nerf fno pinn
  cased uncased instruct chat pretrained scratch patch meta google facebook openai microsoft nvidia
  mistralai eleutherai hf huggingface timm torchvision
layers: >-
  linear conv attention attn flash sdpa xformers flex math efficient relu gelu silu swiglu geglu
  tanh sigmoid softmax norm batchnorm layernorm rmsnorm groupnorm bn ln rms dropout embedding
  rope alibi pool head heads layer layers hidden width depth block blocks expert experts bias lora
  qlora adapter
training: >-
  train training eval evaluate evaluation test val valid validation predict infer inference serve
  generate fit finetune pretrain sft dpo ppo grpo rlhf forward backward step steps epoch epochs iter
  batch batches sample samples seq length loss optimizer sgd adam adamw adagrad adafactor adadelta
  rmsprop lamb lars lion muon shampoo momentum nesterov fused unfused foreach cosine exponential
  polynomial plateau cyclic warmup decay lr clipping accumulate accumulation grad gradient gradients
  checkpoint checkpoints checkpointing ckpt recompute selective activation offload resume save load
  seed benchmark profile greedy beam
parallelism: >-
  ddp dp fsdp hsdp tp pp cp sp ep tensor pipeline sequence context shard sharded hybrid
  replicate deepspeed stage horovod hvd accelerate lightning torch pytorch tensorflow jax numpy
  distributed spawn fork forkserver gpipe interleaved overlap bucket ring tree collnet nvls ll
  allreduce allgather broadcast reduce scatter gather nccl rccl gloo mpi ucx ucc ofi tcp ib rdma
  socket efa cxi hsn eth env rank ranks node nodes world find unused parameters elastic
hardware: >-
  cpu cpus gpu gpus cuda rocm hip xpu tpu mps cudnn cublas mkl openblas omp thread threads core
  cores numa close spread compact host device memory mem disk nvme shm tmp nfs lustre pinned pin
  compile compiled inductor triton jit script trace graph graphs aot xla onnx tensorrt autotune
  overhead channels nchw nhwc contiguous expandable segments
data: >-
  data dataset loader dali ffcv webdataset lmdb hdf parquet arrow csv json jsonl yaml yml toml txt
  npy npz pt pth bin tar zarr safetensors jpeg jpg png image images text audio video tokens
  imagenet cifar mnist fashion coco voc cityscapes wikitext wikipedia openwebtext pile fineweb
  shakespeare char squad glue alpaca librispeech shuffle sorted packed padded padding streaming stream
  cache cached mapped mmap prefetch worker workers persistent augment crop resize input output outputs
  read write raw logs log runs run results config configs conf file files dir
programs: >-
  python bash sh zsh make torchrun srun sbatch mpirun mpiexec horovodrun launch exec conda micromamba
  uv poetry pixi apptainer singularity numactl taskset nice time timeout stdbuf hydra submitit slurm
  launcher joblib tensorboard wandb mlflow main job task app solver crash hang fail wait sleep
  leak segfault oom
