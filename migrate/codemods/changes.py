"""The changes between releases of PyTorch that old code can meet.

The codemod and `audit` both take their releases and rule codes from here. Those after 1.0 were
found by running the calls in fixtures/torch_releases on each release, and a test holds the table
to the results. No release before 1.0 was run.
"""

from enum import Enum, unique


@unique
class Change(Enum):
    """A change of meaning, or a removal."""

    def __init__(self, release: str, code: str, was: str, now: str, lapsed_in: str = "") -> None:
        self.release = release  # from this one on, nothing of the old behaviour is left
        self.code = code  # of the rule under which it is reported
        self.was, self.now = was, now
        self.lapsed_in = lapsed_in  # an earlier release that already behaved as today's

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
    SIZE_AVERAGE_ATTRIBUTE = (
        "0.4.1",
        "API005",
        "A loss read its `size_average` attribute at each call",
        "it goes by `reduction`",
    )
    BCE_SHAPES = (
        "1.7",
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
        "1.12",
        "API009",
        "Copies, comparisons and layers gave a contiguous result",
        "it has the input's layout, which `view` may refuse",
    )
    CAT_RANKS = (
        "0.4",
        "NUM016",
        "`cat` took a tensor that lacked last axes of length 1",
        "it raises",
    )
    FLAT_OPERANDS = (
        "0.4",
        "NUM016",
        "`dot` and lists of indices took any shape",
        "they need vectors",
    )
    FLOAT_SIZES = (
        "0.4.1",
        "API019",
        "A size or an index could be a float",
        "it must be an integer",
    )
    OVERLAPPING_WRITE = (
        "1.3",
        "API019",
        "A tensor could be assigned a part of itself",
        "it raises",
    )
    ARRAY_INDEX_ROWS = (
        "2.3",
        "NUM022",
        "The rows of a small NumPy array each indexed one axis of a tensor",
        "the array indexes the first",
    )
    SCALAR_SOURCE = (
        "1.5",
        "API019",
        "`scatter_` took a scalar tensor as its source",
        "it needs a number",
    )
    PAIR_WITH_NAN = (
        "1.5",
        "NUM019",
        "`max(a, b)` and `min(a, b)` gave `b` where `a` was NaN",
        "they give NaN",
    )
    MEDIAN_WITH_NAN = ("1.8", "NUM019", "`median` gave a number in spite of a NaN", "it gives NaN")
    CROSSED_BOUNDS = (
        "1.8",
        "NUM019",
        "With `min` above `max`, `clamp` gave `min` for the values below it",
        "it gives `max`",
    )
    UNSORTED_UNIQUE = ("1.1", "NUM020", "`unique` did not sort by default", "it does")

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
        "1.3",
        "NUM003",
        "A float was cast to an integer before a comparison with an integer tensor",
        "they are compared as floats",
    )
    FLOAT_POWER = (
        "1.3",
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
    BOOL_LIST_INDEX = ("1.1", "NUM004", "A list of booleans indexed as 0 and 1", "it is a mask")
    BYTE_AS_MASK = (
        "2.1",
        "NUM004",
        "`masked_fill` and `masked_select` took a uint8 mask",
        "they need bool",
    )
    ASSIGNED_DTYPE = (
        "1.0",
        "API019",
        "Values assigned through an index tensor were cast",
        "they need the target's dtype",
    )
    BYTE_ARRAY_INDEX = (
        "1.1",
        "NUM004",
        "A uint8 array indexed a tensor by position",
        "it is a mask",
    )
    NUMBER_BY_INTEGERS = (
        "1.7",
        "NUM003",
        "A number divided by an integer tensor was truncated",
        "the result is a float",
    )
    FLOAT_BASE = (
        "1.6",
        "NUM003",
        "A float was cast to an integer before it was raised to an integer tensor",
        "the result is a float",
    )
    FLOAT_BOUNDS = (
        "1.12",
        "NUM003",
        "`clamp` cast its bounds to the integer tensor's dtype",
        "the result is a float",
    )
    FLOAT_SHIFT = (
        "1.12",
        "NUM003",
        "`<<` and `>>` scaled a float tensor by a power of two",
        "they raise",
    )
    SCALED_MASK = (
        "1.3",
        "NUM004",
        "A mask times or plus an integer was still a mask",
        "it is an int64 tensor, which indexes by position",
    )
    NUMPY_FLOAT_LIST = (
        "1.5",
        "NUM009",
        "`torch.tensor` made float32 of a list of NumPy's float64 numbers",
        "it makes float64",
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
        "1.10",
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
        "1.6",
        "NUM020",
        "Of equal values, `max` and `min` along an axis mostly chose the last",
        "they choose the first",
    )
    TIED_SORT = (
        "1.7",
        "NUM020",
        "`sort` put equal values in one order, if there were more than a few",
        "it puts them in another",
    )
    TIED_PAIR_GRADIENT = (
        "1.10",
        "NUM020",
        "Where `max(a, b)` or `min(a, b)` tied, `b` got the gradient",
        "each gets half",
    )
    TIED_REDUCTION_GRADIENT = (
        "1.6",
        "NUM020",
        "Each element that tied for `max()` or `min()` got the whole gradient",
        "they share it",
    )
    L1_GRADIENT = (
        "1.4",
        "NUM020",
        "The L1 loss had a gradient where input and target were equal",
        "it has none",
    )
    VARIABLE_TRUTH = (
        "0.2",
        "API002",
        "Every `Variable` was true",
        "only a tensor of one element has a truth value",
    )
    PLAIN_TENSORS = (
        "0.4",
        "API002",
        "A plain tensor never needed a gradient, and autograd did not see it change",
        "any tensor may need one",
    )
    LEAF_VIEW_WRITE = (
        "1.8",
        "API002",
        "A part of a leaf that needs a gradient could be changed in place",
        "it raises",
    )
    SAVED_VALUES = (
        "1.10",
        "API022",
        "The result of a ReLU could be changed in place",
        "the backward pass needs it, and raises",
    )
    SPLIT_VIEWS = (
        "1.9",
        "API022",
        "The results of `chunk` and `split` could be changed in place",
        "it raises",
    )
    RETURNED_INPUT = (
        "1.9",
        "FN009",
        "An input that a Function returned could be changed in place",
        "it raises",
    )
    MISSING_GRADIENTS = (
        "1.0",
        "FN003",
        "A backward returned gradients only for tensors",
        "it needs one for each argument",
    )
    TIED_ARGMAX = (
        "1.7",
        "NUM020",
        "Of equal values, `argmax` and `argmin` mostly chose the last",
        "they choose the first",
    )
    TIED_TOPK = (
        "1.2",
        "NUM020",
        "`topk` chose among equal values, and ordered an unsorted result, in one way",
        "it does so in another",
    )
    TIED_NORM_GRADIENT = (
        "1.8",
        "NUM020",
        "Each element that tied for the infinity norm got the whole gradient",
        "they share it",
    )
    COPIED_GRADIENT = (
        "1.8",
        "NUM021",
        "`deepcopy` of a tensor left its gradient behind",
        "it copies it",
    )
    CHOLESKY_GRADIENT = (
        "1.1",
        "API007",
        "The gradient of a Cholesky factor lay in one triangle",
        "it is symmetric",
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
        "1.4",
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
        "1.7",
        "NUM023",
        "`ModuleDict` sorted the keys of a plain dict",
        "it keeps their order",
    )
    BCE_TARGET_RANGE = (
        "2.1",
        "NUM019",
        "Binary cross-entropy took targets outside 0 to 1",
        "it raises",
    )
    RANKING_SHAPES = (
        "1.11",
        "NUM015",
        "The ranking and cosine losses broadcast their target",
        "they raise",
    )
    DISTRIBUTION_CHECKS = (
        "1.8",
        "API019",
        "Distributions did not check their arguments",
        "they raise",
    )
    IMPLICIT_SOFTMAX_AXIS = (
        "0.3",
        "API008",
        "Softmax had no `dim`, and chose an axis by rank",
        "it warns",
    )
    SINGLE_PIXEL = (
        "1.10",
        "NUM001",
        "Linear interpolation to one pixel took the first",
        "it takes the centre",
    )
    SMALL_POOLING_INPUT = (
        "1.2",
        "NUM022",
        "Pooling took an input that was smaller than its window",
        "it raises",
    )
    COSINE_EPSILON = (
        "1.12",
        "NUM019",
        "`cosine_similarity` kept the product of the norms above `eps`",
        "it keeps each norm above it",
    )
    COSINE_BROADCAST = (
        "1.10",
        "NUM022",
        "`cosine_similarity` took the norms before it broadcast",
        "it takes them afterwards",
    )
    PADDING_MODES = (
        "1.5",
        "NUM022",
        "A convolution padded with zeros for `'reflect'` and `'replicate'`, and by half "
        "for `'circular'`",
        "it pads as it is told",
    )
    UNBATCHED_DROPOUT = (
        "1.11",
        "NUM022",
        "`dropout3d` dropped along axes 0 and 1 of an input with four axes",
        "it drops along axis 0",
    )
    UNTRACKED_STATISTICS = (
        "1.6",
        "NUM022",
        "Batch normalisation ignored its running statistics in `eval` once "
        "`track_running_stats` was turned off",
        "it uses them",
    )
    SINGLE_ELEMENT_INSTANCE = (
        "1.9",
        "NUM022",
        "Instance normalisation of a single element gave 0",
        "it raises",
    )
    CONVOLUTION_RANK = (
        "1.11",
        "NUM022",
        "`Conv1d` with a kernel of two axes was a `Conv2d`",
        "it raises",
    )
    ATTENTION_SCALE = (
        "1.2",
        "NUM018",
        "`MultiheadAttention` drew the weights of query, key and value apart",
        "it draws them together, and smaller",
    )
    ADDED_ATTENTION_MASK = (
        "1.6",
        "NUM004",
        "A bool or uint8 `attn_mask` was added to the scores as 0 and 1",
        "it hides the positions that are true",
    )
    TRAINING_FLAG = ("1.9", "API019", "`train` took any value as its mode", "it needs a bool")
    PACKED_PAIR = ("1.1", "API019", "A `PackedSequence` was a pair", "it has four fields")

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
        "1.4",
        "NUM007",
        "A scheduler computed each rate from the first rate and the epoch",
        "it scales the optimizer's present rate",
        "1.1",
    )
    GRADIENT_NORM = ("1.5", "API015", "`clip_grad_norm_` returned a float", "it returns a tensor")
    STEP_COUNT = (
        "1.12",
        "NUM014",
        "The `'step'` in an optimizer's state was an integer",
        "it is a float tensor, which each step changes in place",
    )
    INTEGER_BETAS = ("2.6", "API019", "Adam took an integer among its `betas`", "it needs floats")
    DECAY_IN_GRADIENT = (
        "1.5",
        "NUM021",
        "A step added the weight decay to `.grad`",
        "it leaves `.grad` as it is",
    )
    CLIPPED_NAN = (
        "1.10",
        "NUM019",
        "`clip_grad_norm_` left the gradients alone if their norm was NaN",
        "it makes them all NaN",
    )
    SCHEDULER_RATE = (
        "1.4",
        "NUM007",
        "`get_lr()` gave the present rate",
        "it applies this epoch's decay once more",
    )
    RESTARTS_START = (
        "1.2",
        "NUM007",
        "The first `step()` of `CosineAnnealingWarmRestarts` gave the rate of epoch 0",
        "it gives that of epoch 1",
    )
    RESUMED_EPOCH = (
        "1.4",
        "NUM007",
        "A scheduler that was given `last_epoch` started in that epoch",
        "it starts in the next",
    )
    RESUMED_RATE = (
        "2.8",
        "NUM007",
        "An exponential, cosine or linear scheduler that was given `last_epoch` set a new rate",
        "it keeps the optimizer's rate until its first `step()`",
    )
    SECOND_SCHEDULER = (
        "1.10",
        "NUM007",
        "A new exponential or cosine scheduler put the optimizer back to its first rate",
        "it goes on from the present rate",
    )
    SCHEDULER_VERBOSE = ("2.7", "API019", "Schedulers took `verbose`", "they raise")

    # Removals
    DOTTED_NAMES = (
        "0.4",
        "API026",
        "The name of a module or a parameter could hold a dot",
        "it raises",
    )
    INSTANCE_STATISTICS = (
        "0.4",
        "API027",
        "Instance normalisation saved running statistics that it did not use",
        "it refuses to load them",
    )
    STFT_ARGUMENTS = (
        "0.4.1",
        "API024",
        "`stft` took a frame length first, and gave frames before frequencies",
        "it takes `n_fft`, and pads the signal",
    )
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
    LAPACK_NAMES = (
        "1.3",
        "API007",
        "`gesv`, `potrf`, `gels` and the like had LAPACK's names",
        "they are in `torch.linalg`",
    )
    LINEAR_ALGEBRA = (
        "2.0",
        "API007",
        "`solve`, `symeig`, `eig`, `lstsq` and `matrix_rank` were in `torch`",
        "they are in `torch.linalg`, with other arguments and results",
    )
    FOURIER = (
        "1.8",
        "API024",
        "`fft`, `ifft`, `rfft` and `irfft` worked on pairs of floats",
        "`torch.fft` is a module, and works on complex numbers",
    )
    REAL_STFT = ("2.0", "API024", "`stft` returned pairs of floats", "it needs `return_complex`")
    ZERO_GRADIENTS = ("1.9", "API025", "`gradcheck` had `zero_gradients`", "it is gone")
    DOWNLOAD_HELPERS = (
        "1.12",
        "API025",
        "`model_zoo` and `hub` had private helpers for downloads",
        "they are gone or have other names",
    )
    INTERNALS = (
        "2.3",
        "EXT003",
        "Torch had private modules and helpers, such as `_thnn`",
        "they are gone",
    )
