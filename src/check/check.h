// The conformance suite: every op on a device, against the reference, within bounds that follow from the operands.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/device.h"

namespace skerry::check {

// An empty field matches all. It is an Error if nothing matches.
struct Selection {
  std::string op;    // such as "matmul" or "rms_norm"
  std::string text;  // a part of the case's name
};

struct Outcome {
  std::string op, name;
  std::string failure;  // a few lines on what went wrong; empty if the case passed
  double worst = 0;     // the largest error, as a share of its bound
  size_t selected = 0;  // how many cases there are in all
};

// Calls `report` after each case, and gives the number that failed. An Error in a case is a failure of that case.
int run_cases(Device& device, const Selection& selection, const std::function<void(const Outcome&)>& report);

// A Markdown table of the launchers and kernels that every back end has, and the ops whose cases run on each.
std::string support_table();

struct Timing {
  std::string name;
  double seconds = 0;  // the median for one step
  double bytes = 0;    // that it must read and write
  double share = 0;    // of the memory's rated speed, or of a plain copy's where the device states none
};

// Times the ops whose speed memory limits, on operands too large for a cache.
void run_benchmarks(Device& device, const Selection& selection, const std::function<void(const Timing&)>& report);

}  // namespace skerry::check
