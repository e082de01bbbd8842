"""Why a generation is not ready, or why an update ended. Code branches on these, never on a message."""

from .stored import TextEnum


class Reason(TextEnum):
    """The values are stored in the record and shown in Events, where no text that a release produced may go."""

    # Pods
    NO_ROOM = "NoRoom"
    """The scheduler or a quota has too little of a resource."""
    QUEUED = "Queued"
    """A batch scheduler has not admitted its pods."""
    UNSCHEDULABLE = "Unschedulable"
    POD_REFUSED = "PodRefused"
    GROUP_DELETED = "GroupDeleted"
    MOUNT_FAILED = "MountFailed"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    CONTAINER_NOT_CREATED = "ContainerNotCreated"
    CRASH_LOOP = "CrashLoop"
    OUT_OF_MEMORY = "OutOfMemory"
    EVICTED = "Evicted"
    NO_READY_POD = "NoReadyPod"

    # Ray and Serve
    DASHBOARD_DOWN = "DashboardDown"
    NODES_MISSING = "NodesMissing"
    CONFIG_REJECTED = "ConfigRejected"
    CONFIG_NOT_APPLIED = "ConfigNotApplied"
    CONFIG_REPLACED = "ConfigReplaced"
    """Serve no longer runs the config that was being tested."""
    DEPLOYING = "Deploying"
    DEPLOY_FAILED = "DeployFailed"
    UNKNOWN_DEPLOYMENT = "UnknownDeployment"
    """The config lists a deployment that the application does not have."""
    UNHEALTHY = "Unhealthy"
    REPLICAS_MISSING = "ReplicasMissing"
    REPLICAS_DO_NOT_FIT = "ReplicasDoNotFit"
    PROXY_NOT_READY = "ProxyNotReady"
    TRAFFIC_UNSEEN = "TrafficUnseen"
    """A pod takes requests that its agent cannot count, so it could be neither baked nor drained."""

    # Requests
    CHECK_FAILED = "CheckFailed"
    CHECK_UNANSWERED = "CheckUnanswered"
    ERROR_RATE = "ErrorRate"
    LATENCY = "Latency"
    QUERY_FAILED = "QueryFailed"
    QUERY_UNANSWERED = "QueryUnanswered"
    TOO_LITTLE_TRAFFIC = "TooLittleTraffic"

    # Not the release's fault
    NOT_FORWARDED = "NotForwarded"
    """The stable generation's proxies do not reach the canary."""
    UNOBSERVABLE = "Unobservable"
    SUPERSEDED = "Superseded"
    """A later run asked for something else."""
    CANCELLED = "Cancelled"
    """The deployer was told to stop, and its failsafe went back."""
    SELECTED_BY_HAND = "SelectedByHand"
    """Someone pointed the Service at a generation that had not passed the gate."""
    UNKNOWN = "Unknown"
    """The record was written by a release that stored no reason."""
