"""The predictive strategy: forecasts peak rates, and selects the cheapest allocation for them."""
