"""ONNX's own node tests. docs/onnx.md says which must pass, and all others must be refused."""

import collections
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import DATA_DIR, load_model_tests
from onnx_harness import assert_close, run_models

MANUAL = (Path(__file__).parents[2] / "docs/onnx.md").read_text()


# These spell an op out in others, but expect what the op itself gives, to the last bit or two.
# ONNX's reference evaluator misses that of the first kind too.
ROUNDED = re.compile(
    "test_(logsoftmax_small_log_probability_.*|attention_4d_causal_fp16)_expanded(_ver18)?"
    "|test_dft_inverse(_opset19)?"  # They expect NumPy's rounding error where the result is 0.
)


def section(title):
    return MANUAL.split(f"\n## {title}\n")[1].split("\n## ")[0]


OPS = set(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|.*", section("Ops"), re.MULTILINE))))
TYPES = set(re.findall(r"`(\w+)`", section("Element types").split(".")[0]))


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def unclaimed(case):
    """For each kind of thing that the manual does not claim, those that the case uses."""
    graph = case.model.graph
    nodes = [node for inner in graphs_in(graph) for node in inner.node]
    ops = {".".join(filter(None, [node.domain, node.op_type])) for node in nodes}
    declared = [value.type for value in [*graph.input, *graph.output]]
    codes = {type_.tensor_type.elem_type for type_ in declared}
    for node in nodes:
        codes |= {a.t.data_type for a in node.attribute if a.HasField("t")}
        codes |= {a.i for a in node.attribute if (node.op_type, a.name) == ("Cast", "to")}
    types = {onnx.TensorProto.DataType.Name(code).lower() for code in codes if code}
    containers = {type_.WhichOneof("value").removesuffix("_type") for type_ in declared}
    settings = set()
    if re.fullmatch("test_training_dropout(_default)?(_mask)?", case.name):
        settings.add("training mode")
    if case.name.endswith("dilations_large_count_include_pad_is_1_ceil_mode_is_True"):
        settings.add("count_include_pad")
    if case.name == "test_scan_sum":
        settings.add("Scan before opset 9")
    return {
        "an element type": types - TYPES,
        "a sequence or an optional as an input or an output": containers - {"tensor"},
        "an op": ops - OPS,
        "a setting": settings,
    }


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if np.isscalar(value) else value


def inputs_of(case):
    [(inputs, _)] = case.data_sets
    names = [value.name for value in case.model.graph.input]
    return dict(zip(names, map(as_array, inputs), strict=True))


@pytest.fixture(scope="module")
def results(built, tmp_path_factory):
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    models = {case.name: (case.model, inputs_of(case)) for case in cases}
    outcomes = run_models(built("tests/onnx/run_models"), tmp_path_factory.mktemp("nodes"), models)
    return [(case, outcomes[case.name], unclaimed(case)) for case in cases]


def check_outputs(case, outcome):
    assert not outcome.error, outcome.error
    for value, given in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
        expected = as_array(given)
        # As in ONNX's own runner.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        atol = case.atol
        if ROUNDED.fullmatch(case.name):  # A transform spreads the error of its largest element.
            atol = np.finfo(expected.dtype).eps * (expected.max() if "dft" in case.name else 1)
        assert_close(outcome.outputs[value.name], expected, rtol, atol)


def test_every_claimed_case_passes(results):
    failures = []
    for case, outcome, lacks in results:
        try:
            if not any(lacks.values()):
                check_outputs(case, outcome)
        except AssertionError as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)


def with_named_sizes(original):
    """Each size above 1 of the first input gets a name, wherever it occurs."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    shapes = [value.type.tensor_type.shape.dim for value in model.graph.input]
    sizes = {axis.dim_value for shape in shapes[:1] for axis in shape} - {0, 1}
    for axis in (axis for shape in shapes for axis in shape if axis.dim_value in sizes):
        axis.dim_param = f"n{axis.dim_value}"
    return model


@pytest.mark.parametrize("device", ["cpu", "padded"])
def test_with_named_sizes_a_case_passes_or_says_what_it_needs(results, built, tmp_path, device):
    cases = [case for case, _, lacks in results if not any(lacks.values())]
    models = {case.name: (with_named_sizes(case.model), inputs_of(case)) for case in cases}
    outcomes = run_models(built("tests/onnx/run_models"), tmp_path, models, device)
    failures = []
    asking = 0
    for case in cases:
        try:
            if re.match(
                "FAILED_PRECONDITION: (in )?node .*--dim n", outcomes[case.name].error, re.S
            ):
                asking += 1
            else:
                check_outputs(case, outcomes[case.name])
        except AssertionError as error:
            failures.append(f"{case.name}: {error}")
    assert not failures, "\n".join(failures)
    assert f"{len(cases) - asking} pass, and {asking} ask" in section("Conformance")


def test_every_other_case_is_refused_by_name(results):
    for case, outcome, lacks in results:
        if names := set().union(*lacks.values()):
            assert outcome.error.startswith("UNIMPLEMENTED"), case.name
            assert any(name in outcome.error for name in names), (case.name, outcome.error)


def test_the_manual_has_the_counts(results):
    counts = collections.Counter(All=len(results))
    for case, outcome, lacks in results:
        if reasons := [kind for kind, names in lacks.items() if names]:
            counts[f"Refused for {reasons[0]}"] += 1
        elif ROUNDED.fullmatch(case.name):
            counts["Off by a rounding"] += 1
        else:
            counts["Pass with `--const`" if outcome.fixed else "Pass"] += 1
    rows = re.findall(r"^\| (.+) \| (\d+) \|$", section("Conformance"), re.MULTILINE)
    assert {label: int(count) for label, count in rows} == dict(counts)
    assert f"`onnx` {onnx.__version__}" in section("Conformance")


def test_the_models_with_sequences(built, tmp_path):
    """The node tests have sequences only as inputs and outputs, but these have them inside."""

    def arrays(folder, kind, values):
        files = sorted((folder / "test_data_set_0").glob(f"{kind}_*.pb"))
        pairs = zip(values, files, strict=False)  # Further inputs have initialisers.
        return {value.name: as_array(onnx.load_tensor(file)) for value, file in pairs}

    models, expected = {}, {}
    for folder in Path(DATA_DIR).glob("simple/test_sequence_model[1-7]"):
        model = onnx.load(folder / "model.onnx")
        models[folder.name] = model, arrays(folder, "input", model.graph.input)
        expected[folder.name] = arrays(folder, "output", model.graph.output)
    assert len(models) == 7
    for name, outcome in run_models(built("tests/onnx/run_models"), tmp_path, models).items():
        assert outcome.error == ""
        for output, array in expected[name].items():
            assert_close(outcome.outputs[output], array, rtol=0, atol=0)
