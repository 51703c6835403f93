from setuptools import find_packages, setup

# kernels/ has no __init__.py: it would shadow the package of that name that transformers imports.
setup(
    packages=find_packages(include=["fest_fast*"]) + find_packages("kernels"),
    package_dir={"fest_fast": "fest_fast", "fest_kernels": "kernels/fest_kernels"},
    package_data={
        "fest_fast": ["py.typed", "recipes/*"],
        "fest_kernels": ["py.typed", "_triton/tiles.json"],
    },
)
