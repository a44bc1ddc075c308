//! apogee, the command line of ApogeeMQ.
