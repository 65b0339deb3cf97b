"""`autotune`: picks `Constexpr` values by timing them."""
