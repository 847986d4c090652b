# From a clone:  conda env create -f environment.yml && conda run -n rankscope rankscope demo
name: rankscope
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - dask-core>=2024.8
  - h5py>=3.12
  - jinja2>=3.1
  - markupsafe>=2.1
  - msgspec>=0.18.6
  - numpy>=1.26
  - pandas>=2.2
  - plotly>=5.20
  - psutil>=5.9
  - py-spy>=0.4
  - pydantic>=2.8
  - python-isal>=1.6
  - pyyaml>=6
  - rich>=13
  - scipy>=1.11
  - submitit==1.5.4
  - typer>=0.16
  - webencodings>=0.5.1
  # For the demo and the workflows. On a GPU machine, write pytorch-gpu.
  - pytorch-cpu>=2.5
  - pillow>=10
  # For merging on a cluster, and for MPI programs.
  - cryptography>=42
  - dask-jobqueue>=0.9
  - distributed>=2024.8
  - mpi4py>=4
  - pip
  - pip:
      - .
