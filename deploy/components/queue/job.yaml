# The controller becomes an Indexed Job. It keeps the image and the resources that the overlay gave it.
- {op: replace, path: /apiVersion, value: batch/v1}
- {op: replace, path: /kind, value: Job}
- {op: remove, path: /spec/replicas}
- {op: remove, path: /spec/strategy}
- {op: remove, path: /spec/selector}
- {op: add, path: /spec/completionMode, value: Indexed}
# A failed run completes its index. A pod fails only if it was interrupted, which must not end the sweep.
- {op: add, path: /spec/backoffLimit, value: 2147483647}
- {op: add, path: /spec/podReplacementPolicy, value: Failed}
# A finished Job is deleted, so that reapplying the manifests retries the failed runs.
- {op: add, path: /spec/ttlSecondsAfterFinished, value: 0}
- {op: add, path: /spec/template/spec/restartPolicy, value: OnFailure}
- {op: replace, path: /spec/template/spec/containers/0/args/1, value: control-slot}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
- op: add
  path: /spec/template/spec/containers/0/env/-
  value: {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
