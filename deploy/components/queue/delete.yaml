$patch: delete
apiVersion: v1
kind: Any
metadata: {name: any}
