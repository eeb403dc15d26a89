"""Small models for what ONNX's own tests leave out: older opsets, loops and edge cases.

Each has its values as initialisers, and an output `y`. Running this file writes them to samples/,
where the C++ tests and the fuzzer find them.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnx.parser

SAMPLES = Path(__file__).parent / "samples"


class Case(NamedTuple):
    opset: int
    result: str  # its type
    values: str
    nodes: str
    expected: Any  # the elements, flat
    inputs: str = ""  # those of `values` that only the run knows
    functions: str = ""

    def model(self) -> onnx.ModelProto:
        return onnx.parser.parse_model(
            f'<ir_version: 10, opset_import: ["": {self.opset}, "local": 1]>\n'
            f"case ({self.inputs}) => ({self.result} y) <{self.values}> {{ {self.nodes} }}\n"
            f"{self.functions}"
        )


X4 = "float[1,1,4] x = {1,2,3,4}"
X22 = "float[2,2] x = {1,2,3,4}"
ZEROS = "float[1,2,2] x = {0,0,0,0}"
DOUBLING = "(int64 i, bool go, float[2] v) => (bool more, float[2] w)"

# fmt: off
CASES = {
    "softmax_11_takes_all_later_axes": Case(
        11, "float[1,2,2]", ZEROS, "y = Softmax(x)", [0.25] * 4),
    "softmax_13_takes_one_axis": Case(
        13, "float[1,2,2]", ZEROS, "y = Softmax<axis=1>(x)", [0.5] * 4),
    "log_softmax_11": Case(
        11, "float[1,2,2]", ZEROS, "y = LogSoftmax(x)", [-math.log(4)] * 4),
    "hardmax_11": Case(
        11, "float[1,2,2]", "float[1,2,2] x = {1,2,4,3}", "y = Hardmax(x)", [0, 0, 1, 0]),
    "add_6_lines_up_from_an_axis": Case(
        6, "float[2,2]", X22 + ", float[2] b = {10,20}",
        "y = Add<broadcast=1, axis=0>(x, b)", [11, 12, 23, 24]),
    "prelu_6_has_a_slope_for_each_channel": Case(
        6, "float[1,2,2]", "float[1,2,2] x = {-1,-1,-1,1}, float[2] s = {2,3}",
        "y = PRelu(x, s)", [-2, -2, -3, 1]),
    "clip_6": Case(6, "float[2,2]", X22, "y = Clip<min=2.0, max=3.0>(x)", [2, 2, 3, 3]),
    "reshape_1": Case(
        1, "float[4]", X22, "y = Reshape<shape=[-1], consumed_inputs=[0]>(x)", [1, 2, 3, 4]),
    "pad_2": Case(
        2, "float[2,2]", X22, "y = Pad<pads=[0,1,0,-1], value=9.0>(x)", [9, 1, 9, 3]),
    "slice_1": Case(
        9, "float[2,1]", X22, "y = Slice<starts=[-1], ends=[99], axes=[1]>(x)", [2, 4]),
    "split_and_squeeze_11": Case(
        11, "float[1,3]", X4,
        "a, b = Split<axis=-1, split=[1,3]>(x) y = Squeeze<axes=[0]>(b)", [2, 3, 4]),
    "reduce_sum_11_and_unsqueeze": Case(
        11, "float[2,1,1]", X22,
        "s = ReduceSum<axes=[1], keepdims=0>(x) y = Unsqueeze<axes=[2,1]>(s)", [3, 7]),
    "top_k_1": Case(9, "int64[1,1,2]", X4, "v, y = TopK<k=2>(x)", [3, 2]),
    "upsample_7": Case(
        7, "float[2,4]", X22, 'y = Upsample<scales=[1.0,2.0], mode="linear">(x)',
        [1, 1.5, 2, 2, 3, 3.5, 4, 4]),
    "resize_10_shrinks_by_rounding_up": Case(
        10, "float[1,1,2]", X4 + ", float[3] s = {1,1,0.6}", "y = Resize(x, s)", [1, 3]),
    "one_hot_9_has_no_negative_indices": Case(
        9, "float[2,2]", "int64[2] i = {-1,0}, int64 n = {2}, float[2] v = {0,1}",
        "y = OneHot(i, n, v)", [0, 0, 1, 0]),
    "dropout_7_has_a_mask_of_floats": Case(7, "float[2,2]", X22, "z, y = Dropout(x)", [1] * 4),
    "group_norm_18_scales_each_group": Case(
        18, "float[1,4,1]", "float[1,4,1] x = {0,2,0,2}, float[2] s = {2,3}, float[2] b = {0,1}",
        "y = GroupNormalization<num_groups=2, epsilon=0.0>(x, s, b)", [-2, 2, -2, 4]),
    "batch_norm_9": Case(
        9, "float[2,2]", X22 + ", float[2] one = {1,1}, float[2] v = {4,4}",
        "y = BatchNormalization<epsilon=0.0>(x, one, one, one, v)", [1, 1.5, 2, 2.5]),
    "integers_divide_towards_zero": Case(
        14, "int32[4]", "int32[4] a = {-7,7,-7,-1}, int32[4] b = {2,-2,-2,3}",
        "y = Div(a, b)", [-3, -3, 3, 0]),
    "integer_powers_are_exact": Case(
        15, "int64[5]", "int64[5] a = {3,-1,2,0,-1}, int64[5] b = {39,101,-1,64,-2}",
        "y = Pow(a, b)", [3**39, -1, 0, 0, 1]),
    "asinh_does_not_overflow": Case(
        22, "float[3]", "float[3] x = {-1e30,1e-20,3e38}", "y = Asinh(x)",
        [math.asinh(x) for x in (-1e30, 1e-20, 3e38)]),
    "gather_elements_does_not_broadcast": Case(
        13, "float[2,1]", X22 + ", int64[2,1] i = {1,-2}", "y = GatherElements(x, i)", [3, 1]),
    "scatter_elements_into_a_corner": Case(
        18, "float[2,2]", X22 + ", int64[3,1] i = {1,0,-1}, float[3,1] u = {2,5,3}",
        'y = ScatterElements<reduction="mul">(x, i, u)', [5, 2, 18, 4]),
    "slice_backwards_with_extreme_bounds": Case(
        13, "float[1,1,2]",
        X4 + ", int64[1] a = {9223372036854775807}, int64[1] b = {-9223372036854775807},"
        "int64[1] axis = {2}, int64[1] step = {-2}", "y = Slice(x, a, b, axis, step)", [4, 2]),
    "conv_with_uneven_padding": Case(
        11, "float[1,1,4]", X4 + ", float[1,1,2] w = {1,10}",
        'y = Conv<auto_pad="SAME_LOWER">(x, w)', [10, 21, 32, 43]),
    "conv_transpose_with_uneven_padding": Case(
        11, "float[1,1,4]", X4 + ", float[1,1,2] w = {1,10}",
        "y = ConvTranspose<pads=[1,0]>(x, w)", [12, 23, 34, 40]),
    "average_pool_does_not_count_the_overhang": Case(
        19, "float[1,1,3]", X4,
        "y = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1,"
        "count_include_pad=1>(x)", [1, 3, 2]),
    "max_pool_indices_count_channels": Case(
        12, "int64[1,2,1]", "float[1,2,2] x = {1,2,3,3}",
        "z, y = MaxPool<kernel_shape=[2]>(x)", [1, 2]),
    "rnn_backwards_from_each_length": Case(
        14, "float[2,1,2,1]",
        "float[2,2,1] x = {1,2,3,4}, float[1,1,1] w = {1}, int32[2] n = {2,1}",
        'y = RNN<direction="reverse", activations=["Relu"], hidden_size=1>(x, w, w, , n)',
        [4, 2, 3, 0]),
    "shapes_are_computed_at_import": Case(
        13, "float[4,1]", X22 + ", int64[1] one = {1}",
        "s = Shape(x) n = ReduceProd(s) t = Concat<axis=0>(n, one) y = Reshape(x, t)",
        [1, 2, 3, 4], "float[batch,2] x"),
    "if_decided_by_the_run": Case(
        16, "float[2,2]", X22 + ", bool c = {0}",
        "y = If(c) <then_branch = a () => (p) { p = Neg(x) },"
        "else_branch = b () => (q) { q = Add(x, x) }>", [2, 4, 6, 8], "bool c"),
    "if_decided_at_import_may_change_shapes": Case(
        16, "float[4]", X4 + ", bool c = {1}",
        "y = If(c) <then_branch = a () => (p) { p = Squeeze(x) },"
        "else_branch = b () => (q) { q = Identity(x) }>", [1, 2, 3, 4]),
    "loop_with_a_known_count": Case(
        16, "float[3,2]", "int64 n = {3}, bool yes = {1}, float[2] x = {1,2}",
        "z, y = Loop(n, yes, x) <body = b (int64 i, bool go, float[2] v) => (go, w, v)"
        "{ w = Add(v, v) }>", [1, 2, 2, 4, 4, 8], "float[2] x"),
    "loop_until_a_value_is_large": Case(
        16, "float[2]", "bool yes = {1}, float[2] x = {1,2}, float limit = {10}",
        f'y = Loop("", yes, x) <body = b {DOUBLING}'
        "{ w = Add(v, v) m = ReduceMax<keepdims=0>(w) more = Less(m, limit) }>",
        [8, 16], "float[2] x"),
    "loop_with_a_count_from_the_run": Case(
        16, "float[2]", "int64 n = {2}, bool yes = {1}, float[2] x = {1,2}",
        f"y = Loop(n, yes, x) <body = b {DOUBLING} {{ w = Add(v, v) more = Identity(go) }}>",
        [4, 8], "int64 n"),
    "loop_that_grows": Case(
        16, "float[4]", "int64 n = {2}, float[1] x = {7}",
        'y = Loop(n, "", x) <body = b (int64 i, bool go, float[k] v) => (go, w)'
        "{ w = Concat<axis=0>(v, v) }>", [7] * 4, "float[1] x"),
    "loop_that_fills_a_sequence": Case(
        16, "float[2,2]", X22 + ", int64 n = {2}, int64 front = {0}",
        'e = SequenceEmpty() s = Loop(n, "", e) <body = b (int64 i, bool go, t) => (go, u)'
        "{ row = Gather(x, i) u = SequenceInsert(t, row, front) }>"
        "y = ConcatFromSequence<axis=0, new_axis=1>(s)", [3, 4, 1, 2], "float[2,2] x"),
    "sequence_is_cut_and_read": Case(
        16, "float[1,1,1]", X4 + ", int64 size = {3}, int64 first = {0}",
        "s = SplitToSequence<axis=2>(x, size) t = SequenceErase(s, first)"
        "y = SequenceAt(t, first)", [4]),
    "scan_backwards_along_columns": Case(
        16, "float[2,2]", X22 + ", float[2] start = {0,0}",
        "z, y = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],"
        "scan_output_axes=[1], body = b (float[2] s, float[2] e) => (t, t) { t = Add(s, e) }>",
        [2, 3, 4, 7]),
    "function_has_its_own_opset_and_defaults": Case(
        13, "float[1,2,2]", ZEROS, "y = local.Spread(x)", [0.25] * 4,
        functions='<domain: "local", opset_import: ["": 11]>'
        "Spread <first: int = 1> (a) => (b) { b = Softmax<axis: int = @first>(a) }"),
}
# fmt: on

if __name__ == "__main__":
    SAMPLES.mkdir(exist_ok=True)
    for name, case in CASES.items():
        onnx.save(case.model(), SAMPLES / f"{name}.onnx")
