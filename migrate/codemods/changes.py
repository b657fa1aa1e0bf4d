"""The changes between releases of PyTorch that old code can meet.

The codemod and `audit` both take their releases and rule codes from here.
"""

from enum import Enum, unique


@unique
class Change(Enum):
    """A change of meaning, or a removal."""

    def __init__(self, release: str, code: str, was: str, now: str) -> None:
        self.release = release  # the first one without the old behaviour
        self.code = code  # of the rule under which it is reported
        self.was, self.now = was, now

    @property
    def description(self) -> str:
        return f"Before PyTorch {self.release}: {self.was}. Now {self.now}."

    # Shapes and numbers
    KEPT_AXIS = ("0.2", "NUM005", "A reduction kept the axis that it reduced", "it drops the axis")
    EQUAL_COUNTS = (
        "0.2",
        "NUM016",
        "Arithmetic paired the elements of two shapes of equal count",
        "it broadcasts them",
    )
    EQUAL_COUNTS_FALLBACK = (
        "0.4",
        "NUM016",
        "Shapes that do not broadcast needed only equal counts, as did a mask and its tensor",
        "they raise",
    )
    LOSS_SHAPES = (
        "0.4",
        "NUM015",
        "A loss paired the elements of an input and a target of equal count",
        "it broadcasts them or raises",
    )
    BCE_SHAPES = (
        "1.6",
        "NUM015",
        "Binary cross-entropy took a target of equal count and another shape",
        "it raises",
    )
    SCALARS = ("0.4", "API004", "A scalar had one axis, and was read with `[0]`", "it has none")
    SCALAR_INDEX = ("1.0", "API004", "`[0]` on a scalar gave its value", "it raises")
    PYTHON_NUMBERS = (
        "0.4",
        "NUM014",
        "An element or a full reduction of a plain tensor was a Python number",
        "it is a tensor",
    )
    REDUCTION_AS_SIZE = (
        "0.4",
        "NUM013",
        "A constructor took the `max` or `sum` of a tensor as a size",
        "it takes it as data",
    )
    EMPTY_TENSOR = ("0.4", "NUM010", "An empty tensor had no axes", "it has at least one")
    TENSOR_TYPE = (
        "0.4",
        "NUM012",
        "`type(x)` told a tensor's dtype and device",
        "it is `torch.Tensor`",
    )
    CONTIGUOUS_RESULTS = (
        "1.5",
        "API009",
        "The result of a pointwise operation was contiguous",
        "it has its input's layout, which `view` may refuse",
    )

    # Dtypes
    INTEGER_ARANGE = ("0.4.1", "NUM009", "`arange` of integers gave floats", "it gives integers")
    INTEGER_FULL = ("1.6", "NUM009", "`full` with an integer gave floats", "it gives integers")
    INTEGER_DIVISION = (
        "1.6",
        "NUM003",
        "Dividing an integer tensor truncated towards zero",
        "it gives floats",
    )
    TENSOR_FLOOR_DIVISION = ("0.4", "NUM003", "Tensors had no `//`", "they have")
    FLOOR_DIVISION = ("1.13", "NUM003", "`//` on a tensor truncated towards zero", "it rounds down")
    FLOAT_OPERAND = (
        "1.3",
        "NUM003",
        "A float was cast to an integer before arithmetic with an integer tensor",
        "the result is a float",
    )
    FLOAT_COMPARISON = (
        "1.4",
        "NUM003",
        "A float was cast to an integer before a comparison with an integer tensor",
        "they are compared as floats",
    )
    FLOAT_POWER = (
        "1.8",
        "NUM003",
        "A fractional power of an integer tensor gave integers",
        "it gives floats",
    )
    FLOAT_REMAINDER = (
        "1.8",
        "NUM003",
        "A float was cast to an integer before `%` with an integer tensor",
        "the result is a float",
    )
    BYTE_MASKS = (
        "1.2",
        "NUM004",
        "A comparison gave uint8, so masks could be counted and subtracted",
        "it gives bool",
    )
    BYTE_INVERSION = (
        "1.2",
        "NUM004",
        "`~` on a uint8 tensor gave `1 - x`",
        "it flips all eight bits",
    )
    BOOL_DATA = ("1.2", "NUM004", "A tensor made of Python booleans held integers", "it is bool")
    BOOL_LIST_INDEX = ("1.2", "NUM004", "A list of booleans indexed as 0 and 1", "it is a mask")
    BYTE_AS_MASK = (
        "2.1",
        "NUM004",
        "`masked_fill` and `masked_select` took a uint8 mask",
        "they need bool",
    )

    # Autograd
    VARIABLES = ("0.4", "API002", "Only a `Variable` had a history", "every tensor can")
    VOLATILE = ("0.4", "API003", "A volatile input turned autograd off", "`volatile` does nothing")
    OLD_FUNCTIONS = (
        "1.5",
        "FN001",
        "A Function could be called as an instance",
        "it must be static",
    )
    GRADIENT_SHAPE = (
        "0.4.1",
        "FN011",
        "A backward could return a gradient of equal count and another shape",
        "it raises",
    )
    SCALAR_GRADIENT = (
        "1.3",
        "API017",
        "`backward` took a gradient of equal count and another shape",
        "it raises",
    )
    DATA_RESIZE = ("1.1", "NUM006", "`x.data.resize_` resized `x`", "it leaves `x` as it is")
    DATA_SWAP = (
        "1.1",
        "NUM021",
        "After `x.data = y`, a backward pass used the values that its forward pass saw",
        "it uses `y`",
    )
    STEP_BETWEEN_PASSES = (
        "1.5",
        "API022",
        "A backward pass ran with weights that an optimizer had changed since the forward pass",
        "it raises",
    )
    TIED_INDEX = (
        "1.7",
        "NUM020",
        "Of equal values, `max` and `min` along an axis mostly chose the last",
        "they choose the first",
    )
    TIED_SORT = (
        "1.9",
        "NUM020",
        "`sort` put equal values in the order that quicksort left",
        "it keeps their order",
    )
    TIED_PAIR_GRADIENT = (
        "1.10",
        "NUM020",
        "Where `max(a, b)` or `min(a, b)` tied, `b` got the gradient",
        "each gets half",
    )
    TIED_REDUCTION_GRADIENT = (
        "1.7",
        "NUM020",
        "Each element that tied for `max()` or `min()` got the whole gradient",
        "they share it",
    )
    CLAMP_GRADIENT = ("2.0", "NUM020", "`clamp` passed the gradient on at its bounds", "it may not")
    L1_GRADIENT = (
        "1.8",
        "NUM020",
        "The L1 loss had a gradient where input and target were equal",
        "it has none",
    )

    # Layers and losses
    UPSAMPLE_CORNERS = ("0.4", "NUM001", "Linear upsampling aligned the corners", "it does not")
    RECOMPUTED_SCALE = (
        "1.6",
        "NUM001",
        "Interpolation took its scale from the rounded output size",
        "it uses `scale_factor` as given",
    )
    GRID_CORNERS = (
        "1.3",
        "NUM002",
        "`grid_sample` and `affine_grid` aligned the corners",
        "they do not",
    )
    DROPOUT_DEFAULT = ("1.0", "NUM011", "`F.dropout` without `training` did nothing", "it drops")
    BATCH_NORM_RANK = (
        "0.4",
        "API018",
        "Batch normalisation took an input of any rank",
        "each class takes its own",
    )
    BATCH_NORM_SCALE = (
        "1.2",
        "NUM018",
        "The scale of batch normalisation started uniform in 0 to 1",
        "it starts at 1",
    )
    IGNORED_BATCH = (
        "1.11",
        "NUM019",
        "The mean loss of a batch whose targets are all ignored was 0",
        "it is NaN",
    )
    SATURATED_BCE = (
        "1.5",
        "NUM019",
        "Binary cross-entropy added 1e-12 inside its logarithm, and so was at most 27.6",
        "it goes up to 100",
    )
    KL_NEGATIVE_TARGET = ("1.13", "NUM019", "`kl_div` passed over negative targets", "it gives NaN")
    PAIRWISE_AXIS = (
        "1.10",
        "NUM022",
        "`pairwise_distance` and the triplet loss reduced axis 1",
        "they reduce the last",
    )
    POOLING_WINDOW = (
        "1.8",
        "NUM022",
        "With `ceil_mode`, pooling without padding kept a last window that starts "
        "outside the input",
        "it drops that window",
    )
    MODULE_DICT_ORDER = (
        "1.6",
        "NUM023",
        "`ModuleDict` sorted the keys of a plain dict",
        "it keeps their order",
    )

    # Optimizers
    ZEROED_GRADIENTS = (
        "2.0",
        "NUM008",
        "`zero_grad()` left zeros, so momentum and weight decay moved unused parameters",
        "it leaves None",
    )
    ADAM_EPSILON = (
        "1.3",
        "NUM017",
        "Adam added `eps` before the bias correction",
        "it adds it afterwards",
    )
    SCHEDULER_START = (
        "1.1",
        "NUM007",
        "A scheduler's first `step()` gave the rate of epoch 0",
        "it gives that of epoch 1",
    )
    CHAINED_SCHEDULERS = (
        "1.1",
        "NUM007",
        "A scheduler computed each rate from the first rate and the epoch",
        "it scales the optimizer's present rate",
    )
    GRADIENT_NORM = ("1.5", "API015", "`clip_grad_norm_` returned a float", "it returns a tensor")

    # Removals
    PYTHON_2 = ("1.5", "PY001", "PyTorch ran on Python 2", "it needs Python 3")
    FFI = ("1.0", "EXT001", "C extensions were built with `torch.utils.ffi`", "it is gone")
    SIX = ("2.0", "API014", "`torch._six` had helpers for Python 2 and 3", "it is gone")
    LINSPACE_STEPS = (
        "1.11",
        "API013",
        "`linspace` and `logspace` took 100 steps by default",
        "they need `steps`",
    )
    LOADER_NEXT = (
        "1.13",
        "PY007",
        "A loader's iterator had `.next()`",
        "it needs `next(iterator)`",
    )
    WEIGHTS_ONLY = (
        "2.6",
        "API010",
        "`torch.load` read any object",
        "it reads only tensors and plain data",
    )
