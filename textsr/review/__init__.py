"""`textsr review`: choosing the lines that are most worth correcting, and the page on which a user corrects them."""
