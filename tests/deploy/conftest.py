import pytest

from deploy.cluster.control_plane import start_api_server
from deploy.cluster.tools import CONTROL_PLANE, run_kubectl
from support.dependencies import skip_or_fail

# Only the kind, so that the server accepts a PodMonitor. The operator's own schema is not checked.
POD_MONITOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podmonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: podmonitors, kind: PodMonitor}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture(scope="session")
def admin_kubeconfig(tmp_path_factory):
    if not CONTROL_PLANE.exists():
        skip_or_fail("Kubernetes is not installed; run `make deploy-tools`")
    with start_api_server(tmp_path_factory.mktemp("kubernetes")) as kubeconfig:
        run_kubectl(kubeconfig, "apply", "-f-", input=POD_MONITOR)
        run_kubectl(kubeconfig, "wait", "--for=condition=Established", "crd/podmonitors.monitoring.coreos.com")
        yield kubeconfig
