"""The benchmarks. They are not installed, and nothing here is a public interface."""
