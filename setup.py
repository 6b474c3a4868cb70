"""Maps two source roots to two import names. All other metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["tinylip", "tinylip.*"])
    + find_packages("kernels", include=["tinylip_kernels*"]),
    package_dir={"tinylip": "tinylip", "tinylip_kernels": "kernels/tinylip_kernels"},
    package_data={"": ["py.typed", "*.cu", "*.cuh", "*.html", "*.css", "*.js"]},
)
