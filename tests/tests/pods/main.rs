//! The image and the chart on real kubelets. `make test-pods` runs these, and `make test` does not.
#![cfg(test)]

mod harness;
mod kubelet_restart;
