apiVersion: v2
name: apogeemq
description: A clustered message broker, with nameservers on Raft and replicated broker sets
type: application
version: 0.1.0
appVersion: 0.1.0
# For a budget that lets unready pods go, and for ordinals that start at 1.
kubeVersion: ">=1.27.0-0"
