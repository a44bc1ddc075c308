//! What ApogeeMQ's two servers share: settings, listening, logging and signals.
