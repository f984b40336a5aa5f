// It holds for any number of ranks, so it also runs under mpirun.

#include "support.h"

using namespace wootz;

TEST_CASE("collectives among all the ranks") {
  const distributed::Group world = distributed::init();
  const int rank = world.rank(), size = world.size();
  const array x = full({size, 2}, rank + 1, bfloat16);
  const int total = size * (size + 1) / 2;
  CHECK(distributed::all_sum(x).to_vector<int>() == std::vector(2 * size, total));
  CHECK(distributed::sum_scatter(x, world).to_vector<int>() == std::vector(2, total));
  CHECK(distributed::all_max(array(rank)).item<int>() == size - 1);
  CHECK(distributed::all_gather(x, world.split(rank)).shape() == x.shape());
  const auto loss = [](const array& own) { return square(distributed::all_sum(own)); };
  CHECK(grad(loss)(array(rank + 1.0)).item<int>() == 2 * total);
  CHECK_THROWS_AS(distributed::send(x, rank), std::invalid_argument);
}
