# shellcheck shell=bash
# Gets the programs that both lint.sh and hosts.sh need.
source .ci/tools.sh

from_conda_or_go helm kubernetes-helm helm.sh/helm/v4/cmd/helm@v4.2.4
from_conda_or_go docker-compose docker-compose github.com/docker/compose/v5/cmd@v5.5.1
from_debian prometheus prometheus
# From Debian 13 on, it is a package of its own.
from_debian promtool promtool
