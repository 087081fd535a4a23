// Package e2e tests the stores on real servers, and whole services of several
// processes under faults. It has only tests. Pass -long for the full fault runs.
package e2e
