// The Python extension, fest_fast.verifier._native.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "finding/commitment.h"
#include "judge.h"
#include "parallel.h"

namespace py = pybind11;

namespace {

// Lets lone surrogates through: a str may hold them, though UTF-8 may not.
constexpr const char* kErrors = "surrogatepass";

// Views of Python strings that stay valid without the GIL, whatever other threads do to the caller's lists.
class Views {
 public:
  fest::Text of(const py::str& text) {
    if (PyUnicode_IS_ASCII(text.ptr())) {
      owners_.push_back(text);
      return {static_cast<const char*>(PyUnicode_DATA(text.ptr())),
              static_cast<size_t>(PyUnicode_GET_LENGTH(text.ptr()))};
    }
    const auto bytes =
        py::reinterpret_steal<py::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", kErrors));
    if (!bytes) throw py::error_already_set();
    owners_.push_back(bytes);
    return static_cast<fest::Text>(bytes);
  }

 private:
  std::vector<py::object> owners_;
};

py::str as_str(fest::Text text) {
  // A limit in bytes may have cut a character in two.
  for (const char* errors : {kErrors, "replace"}) {
    if (PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), errors))
      return py::reinterpret_steal<py::str>(decoded);
    PyErr_Clear();
  }
  throw std::bad_alloc();
}

template <typename Texts>
py::tuple as_strs(const Texts& texts) {
  py::list strs;
  for (const auto& text : texts) strs.append(as_str(text));
  return strs;
}

py::object as_result(const fest::Judgement& judgement) {
  return judgement.unsure ? py::object(py::str(judgement.unsure)) : py::object(py::bool_(judgement.correct));
}

template <typename Job, typename Work>
auto without_the_gil(const std::vector<Job>& jobs, size_t threads, Work work) {
  const py::gil_scoped_release unlocked;
  return fest::map_in_threads(jobs, threads, work);
}

py::list find(const std::vector<std::tuple<py::str, py::str, bool>>& given, bool needs_a_box,
              size_t threads) {
  Views views;
  std::vector<fest::math::Response> responses;
  for (const auto& [text, problem, cut_off] : given)
    responses.push_back({views.of(text), views.of(problem), cut_off});
  const auto work = [&](const auto& response) { return fest::math::commitment_of(response, needs_a_box); };
  py::list results;
  for (const auto& found : without_the_gil(responses, threads, work)) {
    std::vector<fest::Text> values, phrases;
    for (const auto& [value, phrase] : found.offers) values.push_back(value), phrases.push_back(phrase);
    results.append(py::make_tuple(found.form, as_strs(values), as_strs(phrases), as_strs(found.boxes),
                                  as_str(found.said)));
  }
  return results;
}

using ClaimTuple = std::tuple<py::str, py::str, std::vector<py::str>, std::vector<py::str>, py::str>;

fest::math::Claim claim_from(const ClaimTuple& given) {
  Views views;
  const auto& [gold, problem, offers, boxes, phrase] = given;
  fest::math::Claim claim{
      std::string(views.of(gold)), std::string(views.of(problem)), {}, {}, std::string(views.of(phrase))};
  for (const py::str& offer : offers) claim.offers.emplace_back(views.of(offer));
  for (const py::str& box : boxes) claim.boxes.emplace_back(views.of(box));
  return claim;
}

py::list judge(const std::vector<ClaimTuple>& given, size_t threads) {
  std::vector<fest::math::Claim> claims;
  for (const ClaimTuple& each : given) claims.push_back(claim_from(each));
  py::list results;
  for (const auto& judgement :
       without_the_gil(claims, threads, [](auto& claim) { return fest::judge(claim); }))
    results.append(as_result(judgement));
  return results;
}

py::object judge_with(const py::function& oracle, const ClaimTuple& given) {
  return as_result(
      fest::judge(claim_from(given), [&](auto& a, auto& b) { return py::cast<bool>(oracle(a, b)); }));
}

py::list judge_as_math_verify(const std::vector<std::pair<py::str, py::str>>& pairs, size_t threads) {
  Views views;
  std::vector<fest::Job> jobs;
  for (const auto& [response, answer] : pairs) jobs.push_back({views.of(response), views.of(answer)});
  py::list results;
  for (const auto& judgement : without_the_gil(jobs, threads, fest::judge_as_math_verify))
    results.append(as_result(judgement));
  return results;
}

py::tuple listed_boxes(const py::str& solution) {
  Views views;
  return as_strs(fest::math::listed_boxes(views.of(solution)));
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.def("find", &find, py::arg("responses"), py::arg("needs_a_box") = false, py::arg("threads") = 1);
  module.def("judge", &judge, py::arg("claims"), py::arg("threads") = 1);
  module.def("judge_with", &judge_with, py::arg("oracle"), py::arg("claim"));
  module.def("judge_as_math_verify", &judge_as_math_verify, py::arg("jobs"), py::arg("threads") = 1);
  module.def("listed_boxes", &listed_boxes, py::arg("solution"));
}
