mod scram;
