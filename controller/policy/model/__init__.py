"""The data types of the decision core, and the pure functions that derive values from them."""
