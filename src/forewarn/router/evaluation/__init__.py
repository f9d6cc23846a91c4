"""`forewarn eval router`: the router beside its cheap rivals."""
