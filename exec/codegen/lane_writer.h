// Statements for a thread that handles several neighbouring elements at once, so that it can use
// wide accesses. The kernel's indices name those lanes by kLaneVariable.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plait/exec/codegen/expression.h"
#include "plait/exec/codegen/kernel_body.h"

namespace plait::internal {

inline constexpr const char* kUnroll = "_Pragma(\"unroll\") ";

class LaneWriter {
 public:
  // Where the lanes are columns, a reduction combines them.
  enum class Along : uint8_t { rows, columns };

  LaneWriter(Kernel kernel, int64_t lanes, Along along, std::vector<const char*> variables,
             Lines& lines);
  LaneWriter(const LaneWriter&) = delete;
  LaneWriter& operator=(const LaneWriter&) = delete;

  const Instruction& at(int id) const { return kernel_.instructions[id]; }
  bool has_lanes(int id) const { return has_lanes_[id]; }
  std::string name(int id) const;
  std::string index(const Index& index) const { return expressions_.index(index); }
  std::string lane_loop(bool wanted = true) const;

  void declare(int id);
  // Declares a value that outlives a loop over `turn`.
  void keep(int id, int64_t turns);
  bool is_kept(int id) const { return kept_turns_[id] > 0; }

  // For any instruction but a reduction or a write.
  void write_value(int id);
  void write_value(int id, const std::string& expression);
  void write_output(int id);

  // A reduction takes in terms, and then the results of `count` threads that are `stride` apart.
  void start_reduction(int id);
  void write_term(int id);
  void combine_threads(int id, int64_t stride, int64_t count, const char* slots);

  // A load's or a store's elements as they lie in memory.
  std::string pack_type(int id) const;
  // `type` is that of `pack`. It may differ from `pack_type` if there is a `pack_address`.
  void read_pack(int id, const std::string& pack, const std::string& type,
                 const char* reader = "*");
  // For a load that is started early: the registers that hold its elements, and their use.
  std::string fetched_type(int id) const;
  void write_fetched(int id, const std::string& fetched);
  // The address of all lanes' elements, if they are one aligned block.
  std::optional<std::string> pack_address(int id) const;

 private:
  bool any_has_lanes(const std::vector<int>& ids) const;

  Kernel kernel_;
  int64_t lanes_;
  Along along_;
  ExpressionWriter expressions_;
  Lines& lines_;
  // By instruction.
  std::vector<bool> has_lanes_;
  std::vector<int64_t> kept_turns_;
};

}  // namespace plait::internal
