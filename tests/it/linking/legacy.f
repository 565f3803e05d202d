C     Card images, an included common block, assumed sizes and labels.
      SUBROUTINE ADDTO(M, N, A, LDA, B, LDB)                            ADD00010
      INCLUDE 'legacy.h'
      DOUBLE PRECISION A(LDA,*), B(LDB,*)
      IF (M .LE. 0) RETURN                                              ADD00020
      IF (N .LE. 0) GO TO 99
      NCALLS = NCALLS + 1
      DO 10 J = 1, N
      DO 10 I = 1, M
   10 B(I,J) = B(I,J) + FACTOR*A(I,J)
   99 END
      SUBROUTINE PICK(N, X, WHICH, Y)
      INTEGER WHICH(N)
      DOUBLE PRECISION X(*), Y(N)
      DO 10 I = 1, N
   10 Y(I) = X(WHICH(I))
      END
