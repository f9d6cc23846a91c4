"""From runs to training data: filtering, fault injection, votes, splits and boundary pairs."""
