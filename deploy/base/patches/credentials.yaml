# For every pod that connects to the learner, and the learner itself.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      containers:
        - name: main
          env:
            - {name: FOXFLEET_CREDENTIALS, value: /credentials}
            - {name: FOXFLEET_LEARNER, value: "learner:7600"}
          volumeMounts:
            - {name: credentials, mountPath: /credentials, readOnly: true}
      volumes:
        - name: credentials
          secret:
            secretName: credentials
            defaultMode: 0440
            # Listing the keys delays the pod's start until the Secret is populated.
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
