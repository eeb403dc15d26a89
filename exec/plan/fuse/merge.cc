// One statement leads: its loops become the kernel's rows and columns. Each other statement finds
// its variables by inverting its access to a buffer that a placed statement touches too.
#include "plait/exec/plan/fuse/merge.h"

#include <algorithm>
#include <map>

#include "plait/exec/plan/ir/layout.h"

namespace plait::internal {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kSectorBytes = 32;
// A store of fewer elements may be scattered: a launch of its own would cost more.
constexpr int64_t kMaxScatteredElements = 16384;

bool is_plain_access(const Instruction& instruction) {
  return (instruction.kind == Kind::load || instruction.kind == Kind::store) &&
         instruction.guard == kNoGuard && !instruction.index.uses_computed();
}

bool accumulates(const Statement* statement) { return statement->write().kind == Kind::accumulate; }

// Lets `counter` run through the variables in `order`, the last one fastest.
void count_through(const Index& counter, const Ints& order, const Shape& extents,
                   Indices& variables) {
  const Indices digits = unflatten_index(counter, picked(extents, order));
  for (size_t i = 0; i < order.size(); ++i) variables[order[i]] = digits[i];
}

// How a statement would run by itself.
struct Loops {
  int64_t rows = 1;
  int64_t columns = 1;
  bool rows_are_adjacent = false;
  int fastest_variable = kRowVariable;
  Indices variables = {};
};

Loops loops_of(const Statement& statement) {
  const Shape& extents = statement.extents;
  const auto kept = static_cast<int64_t>(statement.kept);
  Loops loops{.rows = product(head(extents, kept))};
  loops.columns = product(extents) / loops.rows;
  const Index row = Index::variable(kRowVariable, loops.rows);
  const Index column = Index::variable(kColumnVariable, loops.columns);
  Indices& variables = loops.variables;
  if (statement.matmul) {
    variables = unflatten_index(row, head(extents, kept));
    variables.push_back(column);
    return loops;
  }
  if (is_dense(statement.write().index, extents)) {
    variables = invert(statement.write().index, extents.size(), row);
  } else {
    variables.resize(extents.size());
    count_through(row, memory_order(statement.instructions, extents, range(kept)), extents,
                  variables);
    count_through(column,
                  memory_order(statement.instructions, extents, range(kept, std::ssize(extents))),
                  extents, variables);
  }
  const Instruction* load = dominant_load(statement.instructions, extents);
  if (statement.reduces()) loops.fastest_variable = kColumnVariable;
  if (statement.reduces() && load != nullptr) {
    const int64_t row_step = smallest_step(load->index.substitute(variables), kRowVariable);
    loops.rows_are_adjacent =
        row_step != 0 && row_step < loops.columns && row_step * size_of(load->dtype) < kSectorBytes;
    if (row_step == 1) loops.fastest_variable = kRowVariable;
  }
  return loops;
}

class Merger {
 public:
  Merger(const std::vector<const Statement*>& statements, const Target& target)
      : statements_(statements),
        target_(target),
        variables_(statements.size()),
        sums_rows_(statements.size()) {}

  std::optional<Kernel> run(size_t leader) {
    const int64_t reducing = std::ranges::count_if(statements_, &Statement::reduces);
    const bool has_matmul = std::ranges::any_of(
        statements_, [](const Statement* one) { return one->matmul.has_value(); });
    if (has_matmul ? reducing > 1 : reducing > 0 && std::ranges::any_of(statements_, accumulates)) {
      return std::nullopt;
    }
    lead(leader);
    for (size_t placed = 1; placed < statements_.size(); ++placed) {
      if (!place_another() && !place_alongside()) return std::nullopt;
    }
    return emit();
  }

 private:
  void lead(size_t leader) {
    Loops loops = loops_of(*statements_[leader]);
    kernel_ = {loops.rows, loops.columns, loops.rows_are_adjacent};
    kernel_.matmul = statements_[leader]->matmul;
    fastest_variable_ = loops.fastest_variable;
    leader_ = statements_[leader];
    place(leader, std::move(loops.variables));
  }

  // A reduction like the leading one needs no access in common with it.
  bool is_like_the_leader(const Statement& statement) const {
    return statement.reduces() && statement.kept == leader_->kept &&
           statement.extents == leader_->extents &&
           statement.write().index == leader_->write().index;
  }

  // A small statement that shares nothing with the others still saves a launch.
  bool place_alongside() {
    if (kernel_.matmul) return false;
    for (size_t member = 0; member < statements_.size(); ++member) {
      if (variables_[member]) continue;
      if (is_like_the_leader(*statements_[member])) {
        place(member, loops_of(*leader_).variables);
        return true;
      }
      if (!is_small(*statements_[member]) || accumulates(statements_[member])) continue;
      Loops loops = loops_of(*statements_[member]);
      if (loops.rows != kernel_.rows || loops.columns != kernel_.columns ||
          loops.rows_are_adjacent != kernel_.rows_are_adjacent)
        continue;
      place(member, std::move(loops.variables));
      return true;
    }
    return false;
  }

  void place(size_t member, Indices variables) {
    for (const Instruction& instruction : statements_[member]->instructions) {
      if (!is_plain_access(instruction)) continue;
      accesses_.emplace(instruction.argument, instruction.index.substitute(variables));
    }
    variables_[member] = std::move(variables);
  }

  bool place_another() {
    for (size_t member = 0; member < statements_.size(); ++member) {
      if (variables_[member]) continue;
      const Statement& statement = *statements_[member];
      for (const Instruction& access : statement.instructions) {
        if (!is_plain_access(access) || !is_dense(access.index, statement.extents)) continue;
        const auto [first, last] = accesses_.equal_range(access.argument);
        for (auto known = first; known != last; ++known) {
          Indices variables = invert(access.index, statement.extents.size(), known->second);
          if (!covers_once(statement, variables)) {
            if (!sums_groups_of_rows(statement, variables)) continue;
            sums_rows_[member] = true;
            group_ = product(statement.extents) / product(head(statement.extents, statement.kept));
          }
          place(member, std::move(variables));
          return true;
        }
      }
    }
    return false;
  }

  // Whether the kernel's loops then visit each point of the statement exactly once.
  bool covers_once(const Statement& statement, const Indices& variables) const {
    if (accumulates(&statement)) {
      const Index position = flatten_index(variables, statement.extents);
      return product(statement.extents) == kernel_.rows && is_dense(position, {kernel_.rows, 1}) &&
             (!kernel_.matmul || suits_an_epilogue(statement, variables));
    }
    const Index written = statement.write().index.substitute(variables);
    const auto kept = static_cast<int64_t>(statement.kept);
    const int64_t elements = product(head(statement.extents, kept));
    const bool once_a_row = elements == kernel_.rows && is_dense(written, {kernel_.rows, 1});
    if (statement.reduces()) {
      const Shape extents = tail(statement.extents, std::ssize(statement.extents) - kept);
      const Index term = flatten_index({variables.begin() + kept, variables.end()}, extents);
      return once_a_row && product(extents) == kernel_.columns &&
             is_dense(term, {1, kernel_.columns});
    }
    if (kernel_.matmul) return once_a_row && suits_an_epilogue(statement, variables);
    if (once_a_row && kernel_.columns > 1) return true;
    return elements == kernel_.rows * kernel_.columns &&
           is_dense(written, {kernel_.rows, kernel_.columns}) &&
           (elements <= kMaxScatteredElements || is_coalesced(written));
  }

  // As the first stage of a norm's weight gradient does. A block then takes a group of rows.
  bool sums_groups_of_rows(const Statement& statement, const Indices& variables) const {
    const Instruction& total = statement.instructions[statement.write().operands[0]];
    const auto kept = static_cast<int64_t>(statement.kept);
    const Shape extents = tail(statement.extents, std::ssize(statement.extents) - kept);
    const int64_t group = product(extents);
    if (!target_.is_gpu() || kernel_.matmul || kernel_.rows_are_adjacent ||
        total.kind != Kind::reduce || total.op != Op::sum || total.dtype != f32 ||
        (group_ != 1 && group_ != group) || kernel_.rows % group != 0 || kernel_.columns == 1 ||
        kernel_.columns > kMaxColumnsToSum ||
        4 * kernel_.rows / group < 3 * target_.multiprocessors ||
        product(statement.extents) != kernel_.rows * kernel_.columns) {
      return false;
    }
    const Index row = Index::variable(kRowVariable, kernel_.rows);
    return flatten_index({variables.begin() + kept, variables.end()}, extents) == row % group &&
           statement.write().index.substitute(variables) ==
               row / group * kernel_.columns + Index::variable(kColumnVariable, kernel_.columns);
  }

  // A tile of the result is no place for a transposition.
  bool suits_an_epilogue(const Statement& statement, const Indices& variables) const {
    const auto uses_column = [](const Index& one) { return one.uses_variable(kColumnVariable); };
    return std::ranges::none_of(variables, uses_column) &&
           std::ranges::all_of(statement.instructions, [&](const Instruction& access) {
             if (!is_plain_access(access) || kernel_.rows <= kMaxScatteredElements) return true;
             const Index index = access.index.substitute(variables);
             return 2 * (index.max() - index.min()) < kernel_.rows || is_coalesced(index);
           });
  }

  bool is_coalesced(const Index& written) const {
    return std::ranges::any_of(written.terms(), [&](const Term& term) {
      return term.coefficient == 1 && term.digit.id == fastest_variable_ && term.digit.divisor == 1;
    });
  }

  std::optional<Kernel> emit() {
    KernelBuilder builder;
    std::map<int, int> stores;  // by buffer
    for (size_t member = 0; member < statements_.size(); ++member) {
      std::vector<int> new_ids;
      for (const Instruction& original : statements_[member]->instructions) {
        Instruction instruction = renumbered(original, new_ids, &*variables_[member]);
        const auto store = stores.find(instruction.argument);
        if (sums_rows_[member] && instruction.kind == Kind::reduce) {
          new_ids.push_back(instruction.operands[0]);
          continue;
        }
        if (sums_rows_[member] && instruction.kind == Kind::store) {
          instruction.kind = Kind::store_sum;
          instruction.limit = group_;
        }
        // Sums are complete only when the kernel ends, and what they add to must be before it
        // starts.
        if (store != stores.end() && (instruction.kind == Kind::load || instruction.writes()) &&
            builder[store->second].kind !=
                (instruction.kind == Kind::load ? Kind::store : instruction.kind)) {
          return std::nullopt;
        }
        if (instruction.kind == Kind::load && store != stores.end()) {
          // Any other element belongs to another thread, or to a later column.
          if (instruction.index != builder[store->second].index) return std::nullopt;
          // A factor is computed before the rest of the kernel, and not for each row.
          if (statements_[member]->matmul) return std::nullopt;
          new_ids.push_back(builder[store->second].operands[0]);
          continue;
        }
        new_ids.push_back(builder.add(std::move(instruction)));
      }
      stores[statements_[member]->write().argument] = new_ids.back();
    }
    kernel_.instructions = builder.take();
    return std::move(kernel_);
  }

  const std::vector<const Statement*>& statements_;
  const Target& target_;
  std::vector<std::optional<Indices>> variables_;
  std::vector<bool> sums_rows_;
  int64_t group_ = 1;                   // of rows
  std::multimap<int, Index> accesses_;  // of the placed statements, by buffer
  const Statement* leader_ = nullptr;
  int fastest_variable_ = kRowVariable;
  Kernel kernel_;
};

}  // namespace

void coalesce_loops(Statement& statement) {
  const Instruction& write = statement.write();
  if (statement.reduces() || !is_dense(write.index, statement.extents)) return;
  const int64_t elements = product(statement.extents);
  const Indices variables = invert(write.index, statement.kept, Index::variable(0, elements));
  for (Instruction& one : statement.instructions) one.index = one.index.substitute(variables);
  statement.extents = {elements};
  statement.kept = 1;
}

bool is_small(const Statement& statement) {
  constexpr int64_t kMaxPoints = 1 << 18;
  return product(statement.extents) <= kMaxPoints;
}

std::optional<Kernel> merge_statements(const std::vector<const Statement*>& statements,
                                       const Target& target) {
  const auto first = std::ranges::find_if(statements, &Statement::reduces);
  if (first == statements.end()) return Merger(statements, target).run(0);
  if (auto kernel = Merger(statements, target).run(first - statements.begin())) return kernel;
  // A sum of groups of rows may come before the reductions of those rows.
  const auto other = std::find_if(first, statements.end(), [&](const Statement* one) {
    return one->reduces() && one->extents != (*first)->extents;
  });
  if (other == statements.end() || !target.is_gpu()) return std::nullopt;
  return Merger(statements, target).run(other - statements.begin());
}

}  // namespace plait::internal
