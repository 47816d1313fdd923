// Package rl is the maths of reinforcement learning from feedback: advantages,
// KL estimators, and the policy and value losses with their gradients.
//
// Per-token data is ragged, one slice for each row, and is never modified. A
// mask has the same shape and is true for the tokens that count; nil keeps them
// all. What lies under a mask, NaN included, affects no kept token and no loss.
// Arithmetic runs in float64, in a fixed order.
//
// # Micro-batches
//
// Given the [Totals] of its whole mini-batch, a loss returns a micro-batch's
// share of every result. Summing the shares over all micro-batches and replicas
// gives the mini-batch's loss, gradient and statistics, however it was cut.
package rl
