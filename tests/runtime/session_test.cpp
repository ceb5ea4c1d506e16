// The parts of the C++ API that Python does not go through, on the CPU.
#include "hotloop/session.hpp"

#include <thread>

#include "hotloop/state.hpp"
#include "tests/support/model_bytes.hpp"
#include "tests/support/tensors.hpp"

namespace hotloop::test {
namespace {

using Numbers = std::vector<double>;

const Options kOptions{.device = "cpu", .threads = 1};

Tensor row(const Numbers& values) {
  return tensor_of(DType::Float32, {1, std::ssize(values)}, values);
}

TEST(RunInto, AnOutputMayBeAnInput) {
  Session session(sum_and_product(), kOptions);
  const std::vector<Tensor> state = {row({1, 2}), row({3, 4})};
  for (int call = 0; call < 2; ++call) session.run_into({{"a", state[0]}, {"b", state[1]}}, state);
  EXPECT_EQ(values_of(state[0]), (Numbers{7, 14}));
  EXPECT_EQ(values_of(state[1]), (Numbers{12, 48}));
}

TEST(RunInto, NothingIsWrittenUnlessEveryBufferFits) {
  Session session(sum_and_product(), kOptions);
  const NamedTensors feed = {{"a", row({1, 2})}, {"b", row({3, 4})}};
  const Tensor good = row({0, 0});
  for (const Tensor& bad : {row({0}), Tensor::empty(DType::Int32, {1, 2}),
                            Tensor::borrow(DType::Float32, {1, 2}, nullptr)}) {
    EXPECT_THROW(session.run_into(feed, std::vector{good, bad}), InputError);
  }
  EXPECT_THROW(session.run_into(feed, std::vector{good}), InputError);
  EXPECT_EQ(values_of(good), (Numbers{0, 0}));
}

TEST(Submit, EachThreadGetsItsOwnAnswersAndABadRequestFailsAlone) {
  Session session(sum_and_product(), kOptions);
  std::vector<std::jthread> callers;
  for (const double caller : {1000, 2000, 3000}) {
    callers.emplace_back([&session, caller] {
      std::vector<std::future<NamedTensors>> answers(40);
      for (size_t i = 0; i < answers.size(); ++i) {
        const Tensor number = row({static_cast<double>(i)});
        answers[i] = session.submit({{"a", row({caller})}, {i == 7 ? "c" : "b", number}});
      }
      EXPECT_THROW(answers[7].get(), InputError);
      for (size_t i = 8; i < answers.size(); ++i) {
        EXPECT_EQ(values_of(answers[i].get()[0].second), Numbers{caller + static_cast<double>(i)});
      }
    });
  }
}

TEST(Submit, RequestsAreAnsweredBeforeTheSessionGoes) {
  std::vector<std::future<NamedTensors>> answers(20);
  {
    Session session(sum_and_product(), kOptions);
    for (auto& answer : answers) answer = session.submit({{"a", row({2})}, {"b", row({3})}});
  }
  for (auto& answer : answers) EXPECT_EQ(values_of(answer.get()[1].second), Numbers{6});
}

TEST(State, ALinkedOutputBecomesTheNextInput) {
  Session session(sum_and_product(), kOptions);
  State state = session.state({.links = Links{{"a", "sum"}}, .initial = {{"a", row({1, 2})}}});
  state.run({{"b", row({3, 4})}});
  const NamedTensors results = state.run({{"b", row({10, 100})}});
  ASSERT_EQ(results.size(), 1);
  EXPECT_EQ(values_of(results[0].second), (Numbers{40, 600}));
  EXPECT_EQ(values_of(state.get("a")), (Numbers{14, 106}));
  state.select(std::vector<int64_t>{0, 0});
  EXPECT_EQ(values_of(state.get("a")), (Numbers{14, 106, 14, 106}));
  state.reset();
  EXPECT_EQ(values_of(state.get("a")), (Numbers{1, 2}));
}

TEST(Session, ThreadsMayCallTrimAndProfileAtOnce) {
  Session session(sum_and_product(), kOptions);
  const std::string trace = testing::TempDir() + "threads.json";
  std::vector<std::jthread> callers;
  for (const size_t width : {1, 2, 3}) {
    callers.emplace_back([&session, width] {
      const Tensor threes = row(Numbers(width, 3));
      for (int call = 0; call < 100; ++call) {
        EXPECT_EQ(values_of(session.run({{"a", threes}, {"b", threes}})[1].second),
                  Numbers(width, 9));
      }
    });
  }
  for (int round = 0; round < 10; ++round) {
    session.start_profile({.capacity = 8});
    session.trim();
    EXPECT_LE(session.stop_profile(trace).events, 8);
  }
  std::filesystem::remove(trace);
}

}  // namespace
}  // namespace hotloop::test
