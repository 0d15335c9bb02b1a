#include "cli/command.h"
#include "ranks/job.h"

int main(int argc, char** argv) {
  return skerry::ranks::run_in_job([&] { return skerry::cli::run_program(argc, argv); });
}
