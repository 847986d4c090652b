"""Generates a CPU kernel from Inductor's C++ GEMM template, with the epilogue fused into it.

Inductor picks one blocking by rule of thumb, and compiles it in. Here the register tile is given
and the other sizes are read at run time, so that one compilation serves dozens of candidates.
This leans on private parts of PyTorch.
"""

import math
import re
from typing import Any
from unittest.mock import patch

import torch
from torch._inductor import config, ir, lowering
from torch._inductor.codegen import cpp_gemm_template
from torch._inductor.codegen.cpp_bmm_template import CppBmmTemplate
from torch._inductor.codegen.cpp_micro_gemm import CppMicroGemmFP32Vec
from torch._inductor.codegen.cpp_utils import GemmBlocking
from torch._inductor.debug import DebugContext
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch._inductor.inductor_prims import force_stride_order
from torch._inductor.virtualized import V
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.functional import pad

from rankscope._base.aten.tiles import CpuTile, Product, blocks
from rankscope._pipeline.trials.fusion.search.problem import Problem, Window, as_tensor

_SETTINGS = {
    "max_autotune": True,  # Without it, no epilogue joins a template.
    "benchmark_harness": False,
    "graph_partition": False,
    "size_asserts": False,  # The module checks its inputs itself.
    "comprehensive_padding": False,
}
_REGISTER_TYPES = {"AVX512": "__m512", "AVX2": "__m256"}
_LAUNCH = """

def prepare(*sizes):
    tile = torch.tensor(sizes, dtype=torch.int64, device="cpu")
    return lambda {names}: call(tile, [{tensors}])
"""


def product_of(problem: Problem) -> Product:
    """Return the product that the template gets, if there is room for its copies of the inputs."""
    left, right = _matrices(problem, *(t.to("meta") for t in (problem.left, problem.right)))
    problem.limits.check_room(problem.least_bytes + left.nbytes + 2 * right.nbytes)
    *batch, rows, depth = left.shape
    sizes = (math.prod(batch), rows, right.shape[-1], depth)
    return Product(*sizes, left.element_size(), problem.least_bytes)


def family(tile: CpuTile) -> tuple[int, ...]:
    """Return what is compiled in. Tiles of one family share their code."""
    return tile.register_rows, tile.register_columns


def sizes(tile: CpuTile, product: Product) -> tuple[int, ...]:
    """Return the arguments of `prepare`: the template's Mt, Nt, Mc, Nc and Kc, in its units."""
    return (
        blocks(blocks(product.rows, tile.register_rows), tile.row_threads),
        blocks(blocks(product.columns, tile.register_columns), tile.column_threads),
        tile.rows // tile.register_rows,
        tile.columns // tile.register_columns,
        tile.depth,
    )


def source(problem: Problem, tile: CpuTile) -> str:
    """Return Python whose `prepare(*sizes)` gives a kernel of the tile's family."""
    registers = GemmBlocking(tile.register_rows, tile.register_columns, 1)

    def micro_kernel(name: str, *_: int, **given: Any) -> Any:
        types = (given[f"{of}_dtype"] for of in ("input", "input2", "output", "compute"))
        return CppMicroGemmFP32Vec(*list[Any]([name, *types, registers]))

    with (
        patch.object(cpp_gemm_template, "create_micro_gemm", micro_kernel),
        config.patch(_SETTINGS),
    ):
        code = _lowered(problem, tile)
    code = _without_idle_buffers(_with_sums_in_registers(_with_tile_as_argument(code)))
    tensors = [
        f"torch.scalar_tensor({name}, dtype=torch.float32, device='cpu')"
        if at in problem.rebuilt.numbers
        else name
        for at, name in enumerate(problem.names)
    ]
    return code + _LAUNCH.format(names=", ".join(problem.names), tensors=", ".join(tensors))


def _is_by_pixel(problem: Problem) -> bool:
    """Tell whether a convolution's pixels are the rows, as with channels last, or the columns."""
    assert problem.window
    return problem.window.groups == 1 and problem.has_channels_last


def _matrices(
    problem: Problem, left: torch.Tensor, right: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the two sides of the product. A convolution's has a copy of each window."""
    if not (window := problem.window):
        return left, right
    images, rank = len(left), len(window.size)
    windows, depth = _windows(left, window), right[0].numel()
    pixels, taps = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    if _is_by_pixel(problem):
        by_pixel = _stored(windows.permute(0, *pixels, *taps, 1))
        return by_pixel.reshape(-1, depth), right.movedim(1, -1).reshape(-1, depth).t()
    batch = images * window.groups
    weights = right.reshape(window.groups, -1, depth).expand(images, -1, -1, -1)
    by_tap = _stored(windows.permute(0, 1, *taps, *pixels))
    return weights.reshape(batch, -1, depth), by_tap.reshape(batch, depth, -1)


def _windows(images: torch.Tensor, window: Window) -> torch.Tensor:
    """View images by image, channel, the result's pixel, and the place in its window."""
    if any(window.padding):
        images = pad(images, [side for each in window.padding[::-1] for side in (each, each)])
    for at, (size, stride, gap) in enumerate(
        zip(window.size, window.stride, window.dilation, strict=True)
    ):
        images = images.unfold(2 + at, gap * (size - 1) + 1, stride)[..., ::gap]
    return images


def _stored(tensor: torch.Tensor) -> torch.Tensor:
    """Make Inductor write a tensor out in order, which it would rather index piece by piece."""
    if tensor.is_contiguous():
        return tensor
    strides = torch.empty(tensor.shape, device="meta").stride()
    stored: torch.Tensor = force_stride_order(tensor, strides)
    return stored


def _panels(right: torch.Tensor, width: int) -> torch.Tensor:
    """Cut the right side into the panels that the template streams through, each contiguous."""
    if missing := -right.shape[-1] % width:
        right = (
            pad(right.mT, (0, 0, 0, missing)).mT
            if right.stride(-2) == 1
            else pad(right, (0, missing))
        )
    return _stored(torch.unflatten(right, -1, (-1, width)).movedim(-2, -3))


torch.library.define("rankscope::product", "(Tensor left, Tensor panels, int n, int mr) -> Tensor")


def _product_shape(left: torch.Tensor, panels: torch.Tensor, n: int, mr: int) -> torch.Tensor:
    return left.new_empty((*left.shape[:-1], n))


torch.library.register_fake("rankscope::product", _product_shape)


class _SizedAtRunTime:
    """Has the template write `tile[i]` where it would write a size."""

    k: int

    def _thread_blocking(self, num_threads: int) -> Any:
        rows, columns = ("Mr_blocks", "Nr_blocks") if num_threads == 1 else ("tile[0]", "tile[1]")
        return GemmBlocking(rows, columns, self.k)

    def _cache_blocking(self, num_threads: int) -> Any:
        return GemmBlocking("tile[2]", "tile[3]", "tile[4]")

    def log_blockings(self) -> None:
        pass


@lowering.register_lowering(torch.ops.rankscope.product.default, type_promotion_kind=None)
def _product_from_template(left: Any, panels: Any, n: int, mr: int) -> Any:
    left, panels = map(ir.ExternKernel.realize_input, (left, panels))
    left.freeze_layout()
    if left.get_stride()[-1] != 1:
        left = ir.ExternKernel.require_contiguous(left)
    panels = ir.ExternKernel.require_contiguous(panels)
    layout = ir.FixedLayout(left.get_device(), left.get_dtype(), [*left.get_size()[:-1], n])
    base = CppBmmTemplate if len(layout.size) == 3 else cpp_gemm_template.CppGemmTemplate
    template = type("Template", (_SizedAtRunTime, base), {})
    registers = GemmBlocking(mr, int(panels.get_size()[-1]), 1)
    made = template(
        [left, panels], layout, torch.get_num_threads(), registers, should_block_weights=True
    )
    return made.generate().output_node()


def _lowered(problem: Problem, tile: CpuTile) -> str:
    def function(*inputs: torch.Tensor) -> list[torch.Tensor]:
        left, right = _matrices(problem, *(inputs[problem.roles[of]] for of in ("left", "right")))
        panels, shape = _panels(right, tile.register_columns), problem.shape
        product = torch.ops.rankscope.product(left, panels, right.shape[-1], tile.register_rows)
        if problem.window and _is_by_pixel(problem):
            product = product.reshape(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
        results = problem.epilogue(product.reshape(shape), *inputs)
        return [
            force_stride_order(result, like.stride())
            for result, like in zip(results, problem.expected, strict=True)
        ]

    trace = make_fx(torch.func.functionalize(function), select_decomp_table(), "fake")
    module = trace(*map(as_tensor, problem.inputs))
    module.graph.eliminate_dead_code()
    fakes = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    mode = fakes[0].fake_mode
    with V.set_fake_mode(mode), DebugContext():
        graph = GraphLowering(module, fakes, mode.shape_env, is_inference=True)
        with V.set_graph_handler(graph), V.set_extern_kernel_nodes([]):
            graph.run(*fakes)
            return str(graph.codegen()[0].value)


def _with_tile_as_argument(code: str) -> str:
    """Pass `tile` from Python's `call` down to the template's functions."""
    cells = re.finditer(r"^(\w+) = async_compile.cpp_pybinding\(.*?^'''\)", code, re.M | re.S)
    (cell,) = (cell for cell in cells if "tile[" in cell[0])
    own = cell[0].replace("cpp_pybinding([", "cpp_pybinding(['const int64_t*', ")
    own = re.sub(r"constexpr (int64_t (?:num_)?[MNK][tc]_blocks)", r"const \1", own)
    own = re.sub(r"constexpr (int64_t num_Mc_blocks_per_thread)", r"const \1", own)
    # A batch has a version for one thread and one for all. If static, only those in use compile.
    own = re.sub(r"void (kernel_\w+_mm)\(", r"static void \1(const int64_t* tile, ", own)
    own = re.sub(r"(?m)^(\s+kernel_\w+_mm)\(", r"\1(tile, ", own)
    own = own.replace("void kernel(", "void kernel(const int64_t* tile, ")
    rest = code[cell.end() :].replace("def call(args)", "def call(tile, args)")
    return code[: cell.start()] + own + rest.replace(f" {cell[1]}(", f" {cell[1]}(tile, ")


def _with_sums_in_registers(code: str) -> str:
    """Hold the sums as bare vectors. Wrapped, GCC 12 stores over 16 of them at every step of K."""
    if not (bare := _REGISTER_TYPES.get(torch.backends.cpu.get_cpu_capability())):
        return code
    code = code.replace("at::vec::VectorizedN<float, ROWS*COLS> vc;", f"{bare} vc[ROWS*COLS];")
    code = code.replace("vb[col], vc[idx])", "vb[col], Vectorized(vc[idx]))")
    return code.replace("vc[i].store(", "Vectorized(vc[i]).store(")


def _without_idle_buffers(code: str) -> str:
    """Drop the bare product's buffer. Untouched, it still makes malloc give memory back."""
    for name in re.findall(r"^    (buf\d+) = empty_strided_cpu", code, re.M):
        without = re.sub(rf"^    (del {name}|{name} = empty_strided_cpu.*)\n", "", code, flags=re.M)
        code = code if re.search(rf"\b{name}\b", without) else without
    return code
