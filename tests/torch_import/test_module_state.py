"""A program follows the modules and tensors that it came from, or says that it cannot."""

import copy
import pickle

import pytest
import torch
from torch import nn

import plait

X = torch.tensor([[1.0, 2], [3, 6]])


def compiled(fn, *args):
    return plait.from_torch(fn, *args).compile("reference")


def test_a_closure_is_read_at_each_call(device):
    teacher, mask = nn.Linear(2, 2).to(device), torch.ones(2, device=device)
    student, x = nn.Linear(2, 2).to(device), X.to(device)

    def loss(student, x):
        return ((student(x) - teacher(x)) * mask).square().sum()

    graph = plait.from_torch(loss, student, x)
    assert list(graph.inputs)[3:] == [
        "closure.teacher.weight",
        "closure.teacher.bias",
        "closure.mask",
    ]
    program = graph.value_and_grad().compile(device)
    mask[0] = 3
    nn.init.normal_(teacher.weight)
    teacher.bias = nn.Parameter(teacher.bias + 1)
    value, *gradients = program(student, x)
    torch.testing.assert_close(value, loss(student, x))
    torch.testing.assert_close(
        gradients, torch.autograd.grad(loss(student, x), student.parameters())
    )


def test_a_closure_is_not_saved_or_mapped(tmp_path):
    secret = torch.tensor([12345.0, 2])
    graph = plait.from_torch(lambda x: x * secret, X[0]).vmap(2)
    assert "12345" not in graph.text()
    graph.save(tmp_path / "graph.pb")
    program = plait.load(tmp_path / "graph.pb").compile("reference")
    with pytest.raises(plait.Error, match=r"closure\.secret"):
        program(X)
    assert torch.equal(program(X, closure={"secret": secret}), X * secret)
    assert torch.equal(pickle.loads(pickle.dumps(graph)).compile("reference")(X), X * secret)


def test_a_tensor_that_is_a_plain_attribute_is_read_from_the_module():
    class Scaled(nn.Module):
        def forward(self, x):
            return x * self.scale

    model = Scaled()
    model.scale = torch.ones(2)
    program = compiled(model, X)
    model.scale = torch.tensor([2.0, 3])
    assert torch.equal(program(X), model(X))


def test_modules_in_a_tree_are_arguments():
    def f(models, x):
        return models["b"](models["a"](x))

    first, second = ({key: nn.Linear(2, 2) for key in "ab"} for _ in range(2))
    torch.testing.assert_close(compiled(f, first, X)(second, X), f(second, X))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, outside: x * outside[0].item(),
        lambda x, outside: x if outside.sum() > 0 else -x,
        lambda x, outside: x[outside > 1],
        lambda x, outside: x * torch.special.airy_ai(outside),
        lambda x, outside: x * torch.linalg.eigvals(outside.diag()).real,
    ],
)
def test_a_closure_whose_value_went_into_the_graph_must_not_change(use):
    outside = torch.tensor([1.0, 3])
    program = compiled(lambda x: use(x, outside), X)
    torch.testing.assert_close(program(X), use(X, outside))
    outside.data.neg_()
    with pytest.raises(plait.Error, match=r"test_module_state\.py.*has changed since the import"):
        program(X)


def test_nor_must_an_array():
    array = torch.ones(2).numpy()
    program = compiled(lambda x: x * torch.from_numpy(array), X)
    array[0] = 2
    with pytest.raises(plait.Error, match="has changed since the import"):
        program(X)


@pytest.mark.parametrize("how", ["bound", "argument", "closure", "pickled"])
def test_a_change_of_mode_is_an_error(how):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    args = (X,) if how in ("bound", "closure") else (model, X)
    fn = {"bound": model, "closure": lambda x: model(x)}.get(how, lambda m, x: m(x))
    graph = plait.from_torch(fn, *args)
    program = (pickle.loads(pickle.dumps(graph)) if how == "pickled" else graph).compile(
        "reference"
    )
    model.eval()
    with pytest.raises(plait.Error, match=r"Sequential\.1 is in eval mode, but was imported in tr"):
        program(*args)
    model.train()
    torch.testing.assert_close(program(*args)["out"], model(X))


def test_the_mode_of_a_module_without_tensors_counts_too():
    drop = nn.Dropout().eval()
    program = compiled(drop, X)
    drop.train()
    with pytest.raises(plait.Error, match="Dropout is in training mode"):
        program(X)


def test_a_mode_that_nothing_reads_may_change():
    model = nn.Linear(2, 2)
    program = compiled(model, X)
    torch.testing.assert_close(program(X), model.eval()(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: setattr(model[1], "negative_slope", 0.5), "negative_slope is 0.5"),
        (lambda model: setattr(model[0], "bias", model[0].weight), r"0\.bias is Parameter"),
        (lambda model: model.append(nn.Tanh()), "other hooks or layers"),
        (lambda model: model.__setitem__(1, nn.Tanh()), "another class"),
        (lambda model: model[0].register_forward_hook(lambda *a: -a[2]), "other hooks"),
    ],
)
def test_a_changed_module_is_an_error(change, message):
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.LeakyReLU())
    program = compiled(model, X)
    change(model)
    with pytest.raises(plait.Error, match=message):
        program(X)


@pytest.mark.parametrize("how", ["bound", "argument", "closure", "loaded"])
def test_a_call_on_a_module_moves_its_statistics(how, device, tmp_path):
    norm, x = nn.BatchNorm1d(2).to(device), X.to(device)
    twin, mean = copy.deepcopy(norm), norm.running_mean
    args = (x,) if how in ("bound", "closure") else (norm, x)
    fn = {"bound": norm, "closure": lambda x: norm(x)}.get(how, lambda m, x: m(x))
    graph = plait.from_torch(fn, *args)
    assert norm.num_batches_tracked == 0
    if how == "loaded":
        graph.save(tmp_path / "graph.pb")
        graph = plait.load(tmp_path / "graph.pb")
    program = graph.compile(device)
    for _ in range(2):
        torch.testing.assert_close(program(*args)["out"], twin(x))
    torch.testing.assert_close(norm.state_dict(), twin.state_dict())
    assert norm.running_mean is mean


def test_a_call_on_a_state_dict_writes_nothing():
    norm = nn.BatchNorm1d(2)
    outputs = compiled(lambda norm, x: norm(x), norm, X)(norm.state_dict(), X)
    torch.testing.assert_close(outputs["updated.norm.running_mean"], 0.1 * X.mean(0))
    assert not norm.running_mean.any()


def test_a_call_with_arrays_moves_them_too():
    norm = nn.BatchNorm1d(2)
    outputs = compiled(norm, X)(X.numpy())
    assert not isinstance(outputs["out"], torch.Tensor)
    torch.testing.assert_close(norm.running_mean, 0.1 * X.mean(0))


def test_examples_cannot_each_update_one_module():
    norm = nn.BatchNorm1d(2)
    program = plait.from_torch(norm, X).vmap(3).compile("reference")
    with pytest.raises(plait.Error, match="each example gives the module another"):
        program(X.expand(3, 2, 2))
    assert norm.num_batches_tracked == 0


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2))
        self.state, self.cache, self.step = None, {}, step

    def forward(self, x):
        return self.step(self, x)


@pytest.mark.parametrize(
    "change", [lambda m: setattr(m, "_is_on", False), lambda m: m.cache.update(scale=3)]
)
def test_private_attributes_and_containers_of_numbers_count_too(change):
    model = Stateful(lambda self, x: x * self.cache["scale"] if self._is_on else x)
    model._is_on, model.cache = True, {"scale": 2}
    program = compiled(model, X)
    assert torch.equal(program(X), model(X))
    change(model)
    with pytest.raises(plait.Error, match="but was imported as"):
        program(X)


def test_tied_weights_must_stay_tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    program = compiled(model, X)
    model[1].reset_parameters()
    torch.testing.assert_close(program(X), model(X))
    model[1].weight = nn.Parameter(X)
    with pytest.raises(plait.Error, match=r"0\.weight and Sequential\.1\.weight were tied"):
        program(X)


def test_an_input_that_is_written_must_share_no_memory():
    program = compiled(lambda a, b: a.add_(1) + b, X[0], X[0])
    assert program(X[0], X[1])["out"].tolist() == [5, 9]
    with pytest.raises(plait.Error, match="writes into 'a', which shares memory with 'b'"):
        program(X[0], X[0])


def test_a_state_that_the_graph_would_lose_is_refused():
    def step(self, x):
        self.state = x if self.state is None else self.state + x
        return self.state

    with pytest.raises(plait.Error, match=r"reads Stateful\.state and then replaces it"):
        plait.from_torch(Stateful(step), X)


def test_a_cache_is_computed_at_each_call_and_left_empty():
    def step(self, x):
        if self.state is None:
            self.state = torch.arange(2)
        return x * self.state + self.cache.setdefault("doubled", self.weight * 2)

    model = Stateful(step)
    program = compiled(model, X)
    assert (model.state, model.cache) == (None, {})
    expected = model(X)  # which fills them
    assert torch.equal(program(X), expected)
