"""`forewarn eval router`: the router, compared with cheap ways to choose an expert."""
