// Cuts tokenised rows into steps.

#include <iostream>
#include <memory>
#include <vector>

#include "data/schedule.h"

int main() {
  using temper::data::Dataset;
  using temper::data::Schedule;
  const auto store = std::make_shared<temper::data::RowStore>();
  const int32_t file = store->AddFile("rows");
  std::vector<Dataset::Use> uses;
  for (int row = 0; row < 5; ++row) {
    store->AddRow({.number = row + 1, .line = row + 1, .file = file});
    store->AddDocument(/*ids=*/{7, 8, 9}, /*is_target=*/{0, 1, 1});
    uses.push_back({.stored = row});
  }
  const Schedule schedule =
      Schedule::Create(Dataset(store, uses),
                       {.micro_batch_size = 2, .num_train_epochs = 1},
                       /*cutoff_len=*/16, /*seed=*/1)
          .value();
  std::cout << schedule.steps() << " steps, the first of "
            << schedule.Step(1)[0].tokens.size() << " tokens\n";
}
