// The processes that Open MPI's mpirun starts. The first runs the program, and the others lend it their devices.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/device.h"

namespace skerry::ranks {

// Gives the exit status. Outside a job, and on its first rank, that is what `program` gives.
int run_in_job(const std::function<int()>& program);

// 1 outside a job.
int job_size();

// Whether the user types at a terminal that mpirun stands in front of.
bool job_reads_a_terminal();

// A device for each rank, or with `by_tensors` one that is made of them all. There is one name, or one for each rank.
std::vector<std::shared_ptr<Device>> open_job_devices(std::span<const std::string> names, int threads, bool by_tensors);

}  // namespace skerry::ranks
