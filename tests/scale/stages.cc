#include "plait/tests/scale/stages.h"
#include "plait/exec/plan/plan.h"

#include <pthread.h>

#include <future>
#include <memory>
#include <system_error>

#include "plait/exec/codegen/cuda_source.h"
#include "plait/exec/plan/ir/dependencies.h"
#include "plait/interop/stablehlo/stablehlo.h"
#include "plait/plait.h"
#include "plait/tests/support/status.h"

namespace plait::test {
namespace {

using Tensors = std::vector<Tensor>;

Stage simple(const std::string& name, const std::function<void(const Graph&)>& work) {
  return {name, [=](const Graph& graph, const std::string&) { return [=] { work(graph); }; }};
}

Stage pass(const std::string& name, const std::string& options = "") {
  return simple(name, [=](const Graph& graph) { value_of(rewrite(graph, name + options)); });
}

std::vector<TensorType> input_types(const Graph& graph) {
  std::vector<TensorType> types;
  for (const NamedType& input : graph.inputs()) types.push_back(input.type);
  return types;
}

// Each input by its own name, as a generated pipeline would have it.
void vmap_by_names(const Graph& graph) {
  GraphVmapOptions options = {.size = 2};
  for (const NamedType& input : graph.inputs()) options.axes[input.name] = 0;
  value_of(vmap(graph, options));
}

void grad_by_names(const Graph& graph) {
  GradOptions options;
  for (const NamedType& input : graph.inputs()) options.wrt.push_back(input.name);
  value_of(grad(graph, options));
}

// vmap(grad(autocast(f))) as a function, and then `finish` of the gradients.
Graph per_sample_gradients(const Graph& graph, const std::function<Tensors(Tensors)>& finish) {
  const auto loss = [&](Tensors p, const Tensor& x) {
    p.push_back(x);
    return replay(graph, p)[0];
  };
  const auto step = [&](const Tensors& p, const Tensor& xs) {
    return finish(vmap(grad(autocast(loss, bf16)), {.in_axes = {none, 0}})(p, xs));
  };
  std::vector<TensorType> parameters = input_types(graph);
  TensorType batch = parameters.back();
  parameters.pop_back();
  batch.shape.insert(batch.shape.begin(), 2);
  return value_of(capture(step, parameters, batch));
}

Tensors clipped_sums(Tensors gradients) {
  Tensor squares = zeros({2});
  for (const Tensor& g : gradients) squares += sum(flatten(g * g, 1), 1);
  const Tensor scale = minimum(rsqrt(squares), 1);
  for (Tensor& g : gradients) g = sum(flatten(g, 1) * unsqueeze(scale, 1), 0);
  return gradients;
}

// The gradient of a batch's total.
Stage sharding() {
  return {"data_parallel", [](const Graph& graph, const std::string&) {
            const Graph batched =
                value_of(rewrite(graph, "vmap(size=2, axes={x: 0}) | sum | grad"));
            return [=] { value_of(data_parallel(batched, {.ranks = 2, .axes = {{"x", 0}}})); };
          }};
}

void replace_a_pattern(const Graph& graph) {
  const TensorType type = {f32, {64}};
  value_of(replace_pattern(
      graph, [](const Tensor& a, const Tensor& b) { return tanh(a * b); },
      [](const Tensor& a, const Tensor& b) { return sigmoid(a * b * 2) * 2 - 1; }, type, type));
}

Stage saving(const std::string& extension) {
  return {"save" + extension, [=](const Graph& graph, const std::string& folder) {
            return [=] { require_ok(save(graph, folder + "/graph" + extension)); };
          }};
}

Stage loading(const std::string& extension) {
  return {"load" + extension, [=](const Graph& graph, const std::string& folder) {
            const std::string path = folder + "/graph" + extension;
            require_ok(save(graph, path));
            return [=] { value_of(load(path)); };
          }};
}

Stage diff_with(const std::string& name, const std::string& pipeline) {
  return {"diff_" + name, [=](const Graph& graph, const std::string&) {
            const Graph after = value_of(rewrite(graph, pipeline));
            return [=] { to_text(value_of(diff(graph, after))); };
          }};
}

// With what the CUDA back end does before it needs a device.
void plan(const Graph& graph, const CompileOptions& options) {
  const internal::Plan plan = make_plan(graph, internal::plan_options_for(graph, options));
  if (options.device.kind != Device::Kind::cuda) return;
  generate_cuda_source(plan);
  find_dependencies(plan, std::vector<int>(plan.steps.size(), internal::kNoWorkspace));
}

// The gradients take the place of the parameters.
Stage planning_of_grad() {
  return {"plan_grad_cuda", [=](const Graph& graph, const std::string&) {
            CompileOptions options = {.device = cuda(), .numerics = Numerics::relaxed};
            const Graph gradient = value_of(grad(graph));
            for (const NamedType& input : graph.inputs()) {
              if (input.name != "x") options.donate[input.name] = "grad." + input.name;
            }
            return [=] { plan(gradient, options); };
          }};
}

Stage planning_of_clipping() {
  return {"plan_clipped_cuda", [](const Graph& graph, const std::string&) {
            const Graph step = per_sample_gradients(graph, clipped_sums);
            return [=] { plan(step, {.device = cuda(), .numerics = Numerics::relaxed}); };
          }};
}

Stage running() {
  return {"run_cpu", [](const Graph& graph, const std::string&) {
            std::map<std::string, Array> by_type;
            std::vector<Array> inputs;
            for (const TensorType& type : input_types(graph)) {
              const auto [entry, is_new] = by_type.try_emplace(to_string(type));
              if (is_new) entry->second = value_of(Array::zeros(type));
              inputs.push_back(entry->second);
            }
            return [=] {
              value_of(value_of(compile(graph, {.device = cpu(), .threads = 1})).run(inputs));
            };
          }};
}

}  // namespace

std::vector<Stage> all_stages() {
  std::vector<Stage> stages = {
      simple("grad", grad_by_names),
      pass("jvp"),
      pass("vjp_backward"),
      simple("vmap", vmap_by_names),
      pass("autocast", "(dtype=f16)"),
      simple("vmap_grad_autocast",
             [](const Graph& graph) { per_sample_gradients(graph, std::identity()); }),
      sharding(),
      pass("checkpoint", " | grad"),
      pass("decompose"),
      pass("simplify"),
      pass("fold_constants"),
      simple("replace_pattern", replace_a_pattern),
      simple("stablehlo", [](const Graph& graph) { value_of(internal::to_stablehlo(graph)); }),
  };
  for (const char* extension : {".pb", ".txt", ".json", ".pbtxt"}) {
    stages.insert(stages.end(), {saving(extension), loading(extension)});
  }
  stages.insert(stages.end(),
                {diff_with("autocast", "autocast(dtype=f16)"), diff_with("grad", "value_and_grad"),
                 simple("plan_cpu", [](const Graph& graph) { plan(graph, {.device = cpu()}); }),
                 simple("plan_cuda", [](const Graph& graph) { plan(graph, {.device = cuda()}); }),
                 planning_of_grad(), planning_of_clipping(), running()});
  return stages;
}

void on_a_small_stack(const Work& work) {
  constexpr size_t kStackBytes = 256 << 10;
  std::packaged_task<void()> task(work);
  const auto run = [](void* pending) -> void* {
    (*static_cast<std::packaged_task<void()>*>(pending))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread = {};
  const int error = pthread_create(&thread, &attributes, run, &task);
  pthread_attr_destroy(&attributes);
  if (error != 0) throw std::system_error(error, std::generic_category());
  pthread_join(thread, nullptr);
  task.get_future().get();
}

}  // namespace plait::test
