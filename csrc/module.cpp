// The Python extension, fest_fast.verifier._native.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "extract/boxes.h"
#include "judge.h"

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

py::list judge(const std::vector<std::pair<py::str, py::str>>& pairs, bool strict, size_t threads) {
  Views views;
  std::vector<fest::Job> jobs;
  for (const auto& [response, answer] : pairs) jobs.push_back({views.of(response), views.of(answer)});
  std::vector<fest::Judgement> judgements;
  {
    const py::gil_scoped_release unlocked;
    judgements = fest::judge_all(jobs, strict, threads);
  }
  py::list results;
  for (const auto& [correct, unsure] : judgements)
    results.append(unsure ? py::object(py::str(unsure)) : py::object(py::bool_(correct)));
  return results;
}

py::str last_box(const py::str& response) {
  Views views;
  const fest::Text box = fest::last_complete_box(views.of(response)).value_or("");
  PyObject* text = PyUnicode_DecodeUTF8(box.data(), static_cast<Py_ssize_t>(box.size()), kErrors);
  if (!text) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(text);
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.def("judge", &judge, py::arg("jobs"), py::arg("strict") = false, py::arg("threads") = 1);
  module.def("last_box", &last_box, py::arg("response"));
}
