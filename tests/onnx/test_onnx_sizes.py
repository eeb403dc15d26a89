"""Symbolic sizes as named sizes. ONNX's reference evaluator is the oracle."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_harness import assert_close, run_models

NUMBERS = (
    "int64[1] c0 = {0}, int64[1] c1 = {1}, int64[1] c2 = {2}, int64[1] c3 = {3}, int64[1] m1 = {-1}"
    ", int64[1] m2 = {-2}, int64[1] least = {-9223372036854775808}, int64 zero = {0}"
    ", int64[1] most = {9223372036854775807}, int64 one = {1}, int64 back = {-2}"
    ", float f0 = {0}, float f1 = {1}, float f3 = {3}, float[4] scales = {1, 1, 1, 1.5}"
    ", float[1,1,1,3] taps = {1, 2, 4}, float[1,8] table = {1, 2, 3, 4, 5, 6, 7, 8}"
)
SIZES = "s = Shape(x) n = Slice(s, c0, c1) t = Gather(s, c1) ts = Gather(s, one)"
IMAGE = "ax = Concat<axis=0>(c1, c2) im = Unsqueeze(x, ax)"
WIDER = IMAGE + " u = Add(t, c3) to = Concat<axis=0>(n, c1, c1, u)"
SOME = [(1, 1), (2, 2), (3, 5), (2, 8)]
ALL = [(0, 3), (2, 0), *SOME]

# The nodes from x [n, t] to y, and the sizes to run them at.
# fmt: off
CASES = {
    "shape_as_output": ("y = Mul(s, s)", ALL),
    "size_as_number": ("c = Size(x) f = Cast<to=1>(c) r = Sqrt(f) y = Mul(x, r)", ALL),
    "reshape": ("to = Concat<axis=0>(c0, m1, c1) y = Reshape(x, to)", SOME),
    "reshape_by_product": ("p = ReduceProd(s) y = Reshape(x, p)", SOME),
    "sizes_in_int32": (
        "a = Cast<to=6>(s) b = Mul(a, a) c = Cast<to=7>(b) y = ConstantOfShape(c)", ALL),
    "expand_as_pytorch_writes_it": (
        "to = Concat<axis=0>(t, m1, t) is = Equal(to, m1) by = Where(is, c1, to) y = Expand(x, by)",
        ALL),
    "open_comparison": ("is = Less(n, t) k = Where(is, n, t) y = ConstantOfShape(k)", ALL),
    "division_towards_zero": (
        "a = Sub(t, c3) b = Div(a, c2) k = Add(b, c1) y = ConstantOfShape(k)", ALL),
    "remainder": ("k = Mod(t, c3) y = Tile(c2, k)", ALL),
    "ceiling_in_floats": (
        "f = Cast<to=1>(t) q = Div(f, f3) c = Ceil(q) k = Cast<to=7>(c) y = Slice(x, c0, k, c1)",
        ALL),
    "range": ("y = Range(zero, ts, one)", ALL),
    "range_backwards": ("y = Range(ts, one, back)", ALL),
    "range_of_floats": ("f = Cast<to=1>(ts) y = Range(f0, f, f1)", ALL),
    "last_ones": ("y = Slice(x, m2, most, c1)", ALL),
    "from_the_length_less_one": ("k = Sub(t, c1) y = Slice(x, k, t, c1)", SOME),
    "reversed": ("y = Slice(x, m1, least, c1, m2)", ALL),
    "reversed_from_a_size": ("y = Slice(x, n, c0, c1, m1)", ALL),
    "gather_from_the_end": ("k = Neg(ts) y = Gather<axis=1>(x, k)", SOME),
    "table_cut_to_the_length": ("p = Slice(table, c0, t, c1) y = Add(x, p)", ALL),
    "constants_at_a_size": (
        "q = Cast<to=7>(table) k = Min(t, c3) e = Add(k, c2) y = Slice(q, k, e, c1)", ALL),
    "split_in_two": ("z, y = Split<axis=1, num_outputs=2>(x)", SOME),
    "split_in_three": ("z, w, y = Split<axis=1, num_outputs=3>(x)", SOME[1:]),
    "split_by_sizes": (
        "xx = Concat<axis=1>(x, x) by = Concat<axis=0>(t, t) z, y = Split<axis=1>(xx, by)", ALL),
    "pad_by_a_size": ("by = Concat<axis=0>(c0, n, t, c1) y = Pad(x, by)", ALL),
    "reflect": (
        'k = Sub(t, c1) by = Concat<axis=0>(c0, c1, c0, k) y = Pad<mode="reflect">(x, by)',
        SOME[1:]),
    "top_of_at_most_three": ("k = Min(t, c3) y, i = TopK(x, k)", SOME),
    "last_maximum": ("y = ArgMax<axis=1, select_last_index=1>(x)", SOME),
    "branch_on_a_size": (
        "is = Less(n, t) y = If(is) <then_branch = a () => (float[] p) { p = Neg(x) },"
        " else_branch = b () => (float[] q) { q = Abs(x) }>", ALL),
    "a_step_for_each_element": (
        "go = Cast<to=9>(one) y = Loop(ts, go, x) <body = b (int64 i, bool c, float[] v)"
        " => (bool d, float[] w) { d = Identity(c) w = Add(v, x) }>", ALL),
    "same_padding": (IMAGE + ' y = Conv<auto_pad="SAME_LOWER", strides=[1,2]>(im, taps)', SOME),
    "transposed": (IMAGE + " y = ConvTranspose<strides=[1,2], pads=[0,1,0,0]>(im, taps)", SOME),
    **{
        f"{op}_rounding_up_by_{stride}": (
            f"{IMAGE} y = {op}<kernel_shape=[1,3], strides=[1,{stride}], pads=[0,1,0,1],"
            " ceil_mode=1>(im)", [(2, t) for t in range(1, 8)])
        for op in ["MaxPool", "AveragePool"] for stride in [2, 3]
    },
    **{
        f"{mode}_{coordinates}": (
            f'{WIDER} y = Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}">'
            '(im, "", "", to)', SOME)
        for mode in ["nearest", "linear"]
        for coordinates in ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    },
    **{
        f"nearest_{rounding}": (
            f'{IMAGE} y = Resize<nearest_mode="{rounding}">(im, "", scales)', SOME)
        for rounding in ["floor", "ceil", "round_prefer_ceil"]
    },
}
# fmt: on


def model_of(nodes):
    header = '<ir_version: 10, opset_import: ["" : 19]>'
    return onnx.parser.parse_model(f"{header} g (float[n,t] x) => (y) <{NUMBERS}> {{ {nodes} }}")


@pytest.fixture(scope="module", params=["cpu", "padded"])
def runs(built, tmp_path_factory, request):
    random = np.random.default_rng(0)
    models = {
        f"{name} {shape}": (model_of(f"{SIZES} {nodes}"), {"x": random.random(shape, np.float32)})
        for name, (nodes, shapes) in CASES.items()
        for shape in shapes
    }
    scratch = tmp_path_factory.mktemp("sizes")
    outcomes = run_models(built("tests/onnx/run_models"), scratch, models, request.param)
    return {key: (*models[key], outcomes[key]) for key in models}


@pytest.mark.parametrize("name", CASES)
def test_a_model_is_right_at_each_size(runs, name):
    for shape in CASES[name][1]:
        model, inputs, outcome = runs[f"{name} {shape}"]
        assert (outcome.error, outcome.fixed) == ("", []), shape
        [expected] = ReferenceEvaluator(model).run(None, inputs)
        assert_close(outcome.outputs["y"], expected, rtol=1e-6, atol=1e-6)


@pytest.fixture
def imported(plait, tmp_path):
    def run(nodes, *dims, labels=("n", "t"), fails=False):
        model = model_of(nodes)
        model.graph.input[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, labels))
        onnx.save(model, tmp_path / "model.onnx")
        return plait("import", "model.onnx", *(f"--dim={dim}" for dim in dims), fails=fails)

    return run


@pytest.mark.parametrize(
    ("labels", "dims", "shape"),
    [
        (["batch size", "max", "3d", None], [], "batch_size,size_max,size_3d,x_3"),
        (["a b", "a_b", "a-b", "a b"], [], "a_b_2,a_b,a_b_3,a_b_2"),
        (["past", "past + 1", "(past + 1)//2"], [], "past,past+1,(past+1)/2"),
        (["2*half", "dim-1", "floor(half/2)"], [], "2*half,dim_1,floor_half_2"),
        (["past", "past + 1"], ["past=3"], "3,4"),
        (["past", "past + 1"], ["past=3", "past + 1=9"], "3,9"),
        (["past", "new", "past + 1"], ["past + 1=past + new"], "past,new,new+past"),
        (["batch size", None, None], ["batch size=2", "x:1=3", "x_2=4"], "2,3,4"),
        (["batch size", None], ["x:1=batch size"], "batch_size,batch_size"),
        (["h", "w"], ["h=8*k", "w=h+1"], "8*k,8*k+1"),
    ],
)
def test_the_names_of_axes(imported, labels, dims, shape):
    assert f"f32[{shape}]" in imported("y = Neg(x)", *dims, labels=labels)


@pytest.mark.parametrize(
    ("dims", "error"),
    [
        (["n=t", "t=n+1"], "depends on itself"),
        (["n=t-5", "t=2"], "'n' is -3"),
        (["n=9..2"], "'n' is from 9 to 2"),
        (["n=1..x"], "such as batch=8"),
        (["n=t+"], "in 't+'"),
    ],
)
def test_bad_sizes(imported, dims, error):
    assert error in imported("y = Neg(x)", *dims, fails=True)


def test_bounds_are_narrowed_with_a_warning_unless_they_were_given(imported):
    nodes = f"{SIZES} {CASES['table_cut_to_the_length'][0]}"
    labels = ["n", "the length"]
    text = imported(nodes, labels=labels)
    assert "warning: node 6, Add" in text
    assert "--dim the_length=0..8" in text
    assert "warning" not in imported(nodes, "the length=2..8", labels=labels)
    error = imported(nodes, "the length=2..9", labels=labels, fails=True)
    assert "node 6, Add" in error
    assert "works with --dim the_length=2..8" in error


@pytest.mark.parametrize(
    ("nodes", "node", "remedy"),
    [
        ("to = Concat<axis=0>(c0, m1, c2) y = Reshape(x, to)", "Reshape", "t=2*k"),
        ("q = Transpose(x) y = Add(x, q)", "Add", "t=n"),
        ("q = ReduceSum(x, c0) y = Squeeze(q)", "Squeeze", "t=2.."),
        ("y = Unsqueeze(x, t)", "Unsqueeze", "t=1"),
        (
            "f = Cast<to=1>(t) r = Sqrt(f) k = Cast<to=7>(r) y = ConstantOfShape(k)",
            "ConstantOfShape",
            "t=9",
        ),
        (
            "is = Equal(t, c1) y = If(is)"
            " <then_branch = a () => (float[] p) { p = Squeeze(x, c1) },"
            " else_branch = b () => (float[] q) { q = Abs(x) }>",
            "If",
            "t=2..",
        ),
    ],
)
def test_what_the_bounds_leave_open_is_an_error_with_a_remedy(imported, nodes, node, remedy):
    error = imported(f"{SIZES} {nodes}", fails=True)
    assert f", {node}: " in error
    assert "'t' from 0 to" in error
    assert "--dim t=" in error
    assert "warning" not in imported(f"{SIZES} {nodes}", remedy)
