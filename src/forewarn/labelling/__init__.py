"""From runs to training data: fault injection, splits and boundary pairs."""
