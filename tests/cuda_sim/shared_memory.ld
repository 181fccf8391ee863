/* A kernel object's only variables without an initial value are its __shared__ ones. */
SECTIONS {
    .sim_shared (NOLOAD) : ALIGN(64) {
        HIDDEN(sim_shared_start = .);
        *.cu.o(.bss .bss.*)
        . = ALIGN(64);
        HIDDEN(sim_shared_end = .);
    }
} INSERT AFTER .bss;
