mod sasl;
