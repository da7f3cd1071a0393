apiVersion: v2
name: kndar
description: Driver actions from cabin video, as a RayJob that runs once or nightly
version: 0.3.0
appVersion: 0.3.0
annotations: {requires: "KubeRay 1.5.1 or later"}
kubeVersion: ">=1.31.0-0"
