name: expected_cost
power: 2.0
strength: 1.0
