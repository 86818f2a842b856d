/* Drops the tables for unwinding from the command, which exits at a panic. They take 1.3 MB, and
   LLVM emits them even with `panic = "abort"`. */
SECTIONS {
    /DISCARD/ : { *(.eh_frame .gcc_except_table .gcc_except_table.*) }
} INSERT AFTER .text;
