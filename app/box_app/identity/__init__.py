"""Who may call: tokens, keys, their scopes and quotas, and the vault of secrets."""
