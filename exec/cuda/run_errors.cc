#include "plait/exec/cuda/run_errors.h"

#include <utility>

#include "plait/exec/cuda/arrays.h"

namespace plait::internal::cuda {

RunErrors::RunErrors(Context& context, const Plan& plan)
    : context_(context),
      plan_(plan),
      checks_(std::make_shared<const std::vector<IndexError>>(plan.index_errors)),
      record_(allocate(context, sizeof(ErrorRecord), "a program's record of errors")) {
  if (!checks_->empty()) context.outcomes().prepare(context.target().architecture);
}

OutcomeRefs RunErrors::sources_of(const std::vector<Array>& inputs) const {
  OutcomeRefs sources;
  for (const Array& input : inputs) {
    // Any other is read on its way here, which reports its failure.
    if (input.device() != plait::cuda(context_.index())) continue;
    context_.outcomes().add_source(usage_of(input).contents(), sources);
  }
  return sources;
}

void RunErrors::before_run(const OutcomeRefs& sources, Queue& queue) {
  const auto before = std::exchange(in_record_, std::nullopt);
  if (sources.empty()) {
    if (before && Contents{*before}.is_good()) return;
    check(cudaMemsetAsync(record(), 0, sizeof(ErrorRecord), queue.stream()), "starting a run");
  } else if (sources.size() > 1 || before != sources[0]) {  // A training loop's steps skip this.
    context_.outcomes().begin(record(), sources, queue.stream());
  }
}

void RunErrors::after_run(OutcomeRefs sources, const std::vector<Array>& outputs, Queue& queue) {
  // The next run is likely to be independent of this one too, and then has nothing to set up.
  const bool clears = sources.empty() && plan_.donors.empty();
  std::shared_ptr<Outcome> outcome;
  if (!sources.empty() || !checks_->empty()) {
    outcome = context_.outcomes().end(record(), clears, std::move(sources), checks_,
                                      queue.failures(), queue.stream());
  }
  auto donor = plan_.donors.begin();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool is_state = donor != plan_.donors.end() && donor->first == i;
    Contents& contents = usage_of(outputs[i]).contents();
    if (!is_state || contents.is_good()) {
      contents.first_outcome = nullptr;
    } else if (!contents.is_state) {
      contents.first_outcome = contents.outcome;
    }
    contents.outcome = outcome;
    contents.is_state = is_state;
    if (is_state) ++donor;
  }
  latest_run() = {outcome};
  in_record_ = clears ? nullptr : std::move(outcome);
}

}  // namespace plait::internal::cuda
