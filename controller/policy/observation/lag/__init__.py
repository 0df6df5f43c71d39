"""One module for each signal of a job's lag. `estimator.py` combines them."""
