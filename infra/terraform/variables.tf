variable "name" {
  description = "Name of the queue, and prefix of the dead-letter queue, the rules and the role."
  type        = string
  default     = "poolwarden"

  validation {
    condition     = can(regex("^[A-Za-z0-9_-]{1,48}$", var.name))
    error_message = "The name must be 1 to 48 letters, digits, hyphens or underscores."
  }
}

variable "create_role" {
  description = "Whether to make the agent's role."
  type        = bool
  default     = true
}

variable "ownership" {
  description = "Full adds the rights to manage groups and launch templates. It needs the nodes' roles in pass_role_arns."
  type        = string
  default     = "Shared"

  validation {
    condition     = contains(["Shared", "Full"], var.ownership)
    error_message = "The ownership must be Shared or Full."
  }
}

variable "rollouts" {
  description = "Whether to add the rights that starting an instance refresh takes under Shared. It needs the nodes' roles in pass_role_arns."
  type        = bool
  default     = false
  nullable    = false
}

variable "protect_deletion" {
  description = "Whether to add the rights that a policy's protectDeletion takes. Full has them already."
  type        = bool
  default     = false
  nullable    = false
}

variable "ignition_buckets" {
  description = "Names of the S3 buckets where the agent may keep Ignition data under Full. Wildcards are allowed."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for name in var.ignition_buckets : can(regex("^[a-z0-9.*?-]{1,63}$", name))])
    error_message = "Each of ignition_buckets must be a bucket's name, not its ARN or URL. It may hold * and ?."
  }
}

variable "pod_identity" {
  description = "Whether the role trusts EKS Pod Identity."
  type        = bool
  default     = true
}

variable "oidc_provider_arn" {
  description = "IAM OIDC provider of the cluster that runs the agent, for IRSA."
  type        = string
  default     = ""
  nullable    = false

  validation {
    condition     = can(regex("^(arn:[a-z-]+:iam::[0-9]{12}:oidc-provider/[A-Za-z0-9._/-]+)?$", var.oidc_provider_arn))
    error_message = "The value must be empty or the ARN of an IAM OIDC provider."
  }
}

variable "namespace" {
  description = "Namespace of the agent's service account."
  type        = string
  default     = "poolwarden-system"
}

variable "service_account" {
  description = "Name of the agent's service account."
  type        = string
  default     = "poolwarden"
}

variable "assume_role_arns" {
  description = "Roles of cluster identities that the agent may assume."
  type        = list(string)
  default     = []
}

variable "pass_role_arns" {
  description = "Hook notification roles and, under Full or with rollouts, node instance roles that the agent may pass."
  type        = list(string)
  default     = []
}

variable "sender_account_ids" {
  description = "Other accounts that may put events on this region's default bus."
  type        = set(string)
  default     = []

  validation {
    condition     = alltrue([for id in var.sender_account_ids : can(regex("^[0-9]{12}$", id))])
    error_message = "An account id has 12 digits."
  }
}

variable "tags" {
  description = "Tags for the queues, the rules and the role."
  type        = map(string)
  default     = {}
}
