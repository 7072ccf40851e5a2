"""The benchmark suite: small worlds that each test one ability, scored by exact regret."""
