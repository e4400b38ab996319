// Package conformance has one suite of tests for the simulation's store and for real JetStream servers,
// so that the model cannot drift from them, and a server that changes a fact fails a test.
package conformance
